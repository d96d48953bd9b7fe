"""How many tokens a text takes, judged without a tokenizer and erring high.

A byte costs from an eighth of a token to a whole one, by its class and that of the byte before it.
The costs are fitted to SmolLM2, whose small vocabulary spends a token on each digit and on most
bytes outside ASCII.
"""

import math
from string import ascii_uppercase

_MOST_BYTES_A_TOKEN = 3
# Each class, and what a byte of each class (in this same order) costs after it, in eighths.
_EIGHTHS = {
    "": (8, 8, 8, 8, 8, 8, 8, 8, 8),  # digits, and whatever else is in no other class
    "aeiou": (8, 1, 1, 1, 7, 8, 8, 4, 1),
    "hlnrst": (8, 1, 1, 6, 8, 8, 8, 4, 1),
    "bcdfgmpwy": (8, 1, 5, 8, 8, 8, 8, 5, 1),
    "jkqvxz": (8, 8, 8, 8, 8, 8, 8, 8, 8),
    ascii_uppercase: (8, 3, 1, 8, 8, 6, 8, 8, 1),
    '",:{}': (8, 7, 3, 3, 8, 8, 3, 8, 1),
    "!#$%&'()*+-./;<=>?@[\\]^_`|~": (8, 6, 8, 8, 8, 8, 4, 8, 1),
    " ": (8, 1, 1, 2, 8, 4, 4, 6, 1),
}
_NUMBERS = {ord(member): number for number, members in enumerate(_EIGHTHS) for member in members}
_CLASS_OF_BYTE = bytes(_NUMBERS.get(byte, 0) for byte in range(256))
_BITS_OF_PAIR = b"".join(
    bytes(2**eighths - 1 for eighths in row).ljust(16) for row in _EIGHTHS.values()
).ljust(256)


def estimate(data: bytes) -> int:
    """The tokens in UTF-8 text: at most one a byte, and at least one to 3 bytes."""
    return math.ceil(max(_eighths(_costs(data)) / 8, len(data) / _MOST_BYTES_A_TOKEN))


def fitting(text: str, tokens: int) -> int:
    """The length in characters of the longest prefix, to within a token, that fits in `tokens`."""
    most = int(max(tokens, 0) * _MOST_BYTES_A_TOKEN)
    data = text[:most].encode(errors="replace")[:most]
    costs, end, left = _costs(data), 0, tokens * 8
    while left >= 8 and end < len(data):
        start, end = end, end + left // 8  # these fit, whatever they are
        left -= _eighths(costs[start:end])
    return len(data[:end].decode(errors="ignore"))


def _costs(data: bytes) -> bytes:
    """For each byte, one with a bit set for each eighth: bits can be summed with no Python loop."""
    classes = int.from_bytes(data.translate(_CLASS_OF_BYTE), "little")
    pairs = classes | classes << 12  # each class goes into the high half of the next byte too
    return pairs.to_bytes(len(data) + 1, "little")[:-1].translate(_BITS_OF_PAIR)


def _eighths(costs: bytes) -> int:
    return int.from_bytes(costs).bit_count()
