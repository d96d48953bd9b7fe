"""How many tokens a text takes, judged without a tokenizer and erring high."""

import math
import string
from bisect import bisect_right

_MOST_BYTES_A_TOKEN = 3.5
_CLASSES = {
    **dict.fromkeys(string.ascii_lowercase, "c"),
    **dict.fromkeys("aeiouy", "v"),
    " ": " ",
}
_CLASS_OF = bytes(ord(_CLASSES.get(chr(byte), "#")) for byte in range(256))
_COSTS = {b"#": 1.0, b"c": 0.2, b"v": 0.2, b"ccc": 2.0, b"#c": 0.6, b"#v": 0.6}


def estimate(data: bytes) -> int:
    """The tokens in UTF-8 text: at most one a byte, and at least one to 3.5 bytes."""
    classes = data.translate(_CLASS_OF)
    cost = sum(each * classes.count(pattern) for pattern, each in _COSTS.items())
    return min(len(data), math.ceil(max(cost, len(data) / _MOST_BYTES_A_TOKEN)))


def fitting(text: str, tokens: int) -> int:
    """The length in characters of the longest prefix whose estimate is at most `tokens`."""
    lengths = range(1, min(len(text), int(tokens * _MOST_BYTES_A_TOKEN)) + 1)
    return bisect_right(
        lengths, tokens, key=lambda length: estimate(text[:length].encode(errors="surrogatepass"))
    )
