"""JSON values, held exactly: a fraction is a `Decimal`, so writing it again never rounds it.

We take less than Python's parser does: no NaN or number out of a double's range, no key twice,
no half of a surrogate pair, and nothing nested past `MAX_DEPTH`.
"""

import json
import math
import re
from decimal import MAX_PREC, Context, Decimal, InvalidOperation
from typing import Any, NoReturn

from toolrail.payloads import is_storable

MAX_DEPTH = 100
MAX_DIGITS = 4300
"""Python's own limit, which a worker would meet next."""

_SMALLEST_EXPONENT, _LARGEST_EXPONENT = -324, 308
_EXACT = Context(prec=MAX_PREC)
_MARK = "\ud800"
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def integer(text: str) -> int:
    _check_length(text)
    return int(text)


def fraction(text: str) -> Decimal:
    _check_length(text)
    try:
        number = Decimal(text)
    except InvalidOperation:
        not_finite(text)
    if not (_SMALLEST_EXPONENT <= number.adjusted() <= _LARGEST_EXPONENT and math.isfinite(number)):
        not_finite(text)
    return number


def not_finite(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number in JSON's range")


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        raise ValueError("an object names one key twice")
    return merged


_DECODER = json.JSONDecoder(
    object_pairs_hook=unique_keys, parse_float=fraction, parse_constant=not_finite
)


def read_plain(text: str) -> Any:
    """The fast path, for one faultless value. `literals` reads the rest, and says what is wrong.

    Raises:
        ValueError: The text needs a closer look.
    """
    try:
        value, end = _DECODER.raw_decode(text)
    except RecursionError as error:
        raise ValueError("too deep") from error
    if end < len(text) and text[end:].strip(" \t\r\n"):
        raise ValueError("more follows")
    check_depth(text, value)
    if not is_storable(text) or ("\\u" in text and _ESCAPED_SURROGATE.search(text)):
        raise ValueError("it may hold half of a surrogate pair")
    return value


def read_document(text: str) -> Any:
    """JSON that a tool gave, which nobody can be asked to correct.

    Raises:
        ValueError: It is not JSON, or not JSON that we take.
    """
    try:
        value = json.loads(text, parse_float=fraction, parse_constant=not_finite)
    except RecursionError as error:
        raise ValueError("too deep") from error
    check_depth(text, value)
    if _ESCAPED_SURROGATE.search(text) and not is_storable(_write_roughly(value)):
        raise ValueError("it holds half of a surrogate pair")
    return value


def write(value: Any, *, canonical: bool = False) -> str:
    """Compact JSON, in which every number keeps its digits unless it is `canonical`."""
    if isinstance(value, dict):
        keys = sorted(value) if canonical else value
        members = [f"{write(key)}:{write(value[key], canonical=canonical)}" for key in keys]
        return f"{{{','.join(members)}}}"
    if isinstance(value, list):
        return f"[{','.join([write(each, canonical=canonical) for each in value])}]"
    if canonical and isinstance(value, float | Decimal):
        return _shortest(Decimal(str(value)))
    return str(value) if isinstance(value, Decimal) else _write_scalar(value)


def write_document(value: Any) -> str:
    """`write`, at the speed of C, for what `read_document` gave.

    The encoder cannot write a bare `Decimal`. Each goes between marks that no such value holds.
    """
    return _write_marked(value).replace(f'"{_MARK}', "").replace(f'{_MARK}"', "")


def spelling(value: Any) -> str:
    """Equal for equal values, such as 7 and 7.0. Python's `==` will not do: to it, `true` is 1."""
    return write(value, canonical=True)


def join_surrogates(text: str) -> str:
    """Makes one character of the two halves of a pair. A lone half stays."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


_write_scalar = json.JSONEncoder(ensure_ascii=False).encode
_write_roughly = json.JSONEncoder(ensure_ascii=False, default=str).encode
_write_marked = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=lambda number: f"{_MARK}{number}{_MARK}"
).encode


def _shortest(number: Decimal) -> str:
    if number == int(number):
        return str(int(number))
    double = repr(float(number))
    return double if Decimal(double) == number else str(number.normalize(_EXACT))


def _check_length(number: str) -> None:
    if len(number.removeprefix("-")) > MAX_DIGITS:
        raise ValueError(f"a number has more than {MAX_DIGITS} digits")


def check_depth(text: str, value: Any) -> None:
    may_be_deep = len(text) > MAX_DEPTH and text.count("{") + text.count("[") > MAX_DEPTH
    if may_be_deep and _depth(value) > MAX_DEPTH:
        raise ValueError("too deep")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
    return depth
