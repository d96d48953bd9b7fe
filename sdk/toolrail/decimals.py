"""Pydantic reads a JSON fraction through a double, even for a `Decimal`, but a string exactly."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

_DIGITS_TO_ZERO = bytes.maketrans(b".123456789", b"0" * 10)
_MORE_DIGITS_THAN_A_DOUBLE = b"0" * 16
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?[0-9][0-9.eE+-]*)')
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


def validate_exactly(adapter: TypeAdapter[dict[str, Any]], text: str) -> dict[str, Any]:
    """`validate_json`, made again with quotes around each number that a `Decimal` got rounded."""
    arguments = adapter.validate_json(text)
    if _MORE_DIGITS_THAN_A_DOUBLE not in text.encode().translate(_DIGITS_TO_ZERO):
        return arguments
    decimals = set(_decimals(_ANY.dump_python(arguments, warnings=False)))

    def quoted(token: re.Match[str]) -> str:
        if not (number := token[1]):
            return token[0]
        rounded = Decimal(repr(float(number)))
        return f'"{number}"' if rounded in decimals and rounded != Decimal(number) else number

    exact = _STRING_OR_NUMBER.sub(quoted, text) if decimals else text
    return arguments if exact == text else adapter.validate_json(exact)


def _decimals(value: object) -> Iterator[Decimal]:
    if isinstance(value, Decimal) and value.is_finite():
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _decimals(each)
