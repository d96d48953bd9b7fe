"""Writing a value into a path, a query, a header, a cookie or a form, in each style."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from toolrail.errors import ToolError
from toolrail.payloads import to_json

STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""By location. The first is the default."""

Pair = tuple[str, str]

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_HARMLESS_RESERVED = ":/?@!$'()*,"

encode: Callable[[str], str] = partial(quote, safe="")


@dataclass(frozen=True)
class Style:
    name: str
    """The parameter's, as the API knows it."""
    kind: str
    explode: bool
    is_json: bool = False
    allows_reserved: bool = False

    def pairs(self, value: Any) -> list[Pair]:
        """Percent-encoded, for a query, a form or cookies."""
        escape = partial(quote, safe=_HARMLESS_RESERVED) if self.allows_reserved else encode
        value = to_json(value) if self.is_json else value
        if self.kind == "deepObject":
            return [(encode(key), escape(text)) for key, text in _deep(self.name, value)]
        if self.explode and isinstance(value, dict):
            return [(encode(key), escape(as_text(each))) for key, each in _present(value)]
        items = [escape(each) for each in _flat(value)]
        if not self.explode and items:
            items = [self._join(_DELIMITERS.get(self.kind, ","), items)]
        return [(encode(self.name), each) for each in items]

    def text(self, value: Any, escape: Callable[[str], str] = encode) -> str:
        """For a path, or with `str` as the escape, for a header."""
        if self.kind == "matrix":
            return "".join(f";{k}={text}" if text else f";{k}" for k, text in self.pairs(value))
        value = to_json(value) if self.is_json else value
        if self.explode and isinstance(value, dict):
            items = [f"{escape(key)}={escape(as_text(each))}" for key, each in _present(value)]
        else:
            items = [escape(each) for each in _flat(value)]
        if self.kind == "label":
            return "." + ("." if self.explode else ",").join(items)
        return self._join(",", items) if isinstance(value, list | dict) else items[0]

    def _join(self, delimiter: str, items: list[str]) -> str:
        if len(items) > 1 and any(delimiter in each for each in items):
            raise refusal(self.name, "an item holds the character that separates the items")
        return delimiter.join(items)


def refusal(name: str, fault: str) -> ToolError:
    return ToolError("invalid_arguments", f"{name}: {fault}. Correct the arguments and call again.")


def as_text(value: Any) -> str:
    """JSON Schema counts 5.0 as an integer, and servers do not."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return value if isinstance(value, str) else to_json(value)


def _present(value: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(key, each) for key, each in value.items() if each is not None]


def _flat(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [as_text(each) for pair in _present(value) for each in pair]
    return [as_text(e) for e in (value if isinstance(value, list) else [value]) if e is not None]


def _deep(name: str, value: Any) -> Iterator[Pair]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if "[" in str(key) or "]" in str(key):
                raise refusal(name, "a key holds a square bracket")
            yield from _deep(f"{name}[{key}]", each)
    elif value is not None:
        yield name, as_text(value)
