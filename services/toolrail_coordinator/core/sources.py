"""Naming a value of the session: "r3" is call 3's result, and "memory/cart" a memory key.

What follows, as in "r3/items/0", is a JSON Pointer into it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from toolrail_coordinator.core.decoding.values import read_document
from toolrail_coordinator.core.messages import text_of
from toolrail_coordinator.core.runs import Call

_SOURCE = re.compile(r"(?:r([0-9]{1,9})|memory/([^/]*))((?:/.*)?)", re.DOTALL)
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


class SourceError(Exception):
    """The message is for the model. It quotes no value, since memory is not the model's to see."""


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    text: str
    """The whole result, or the memory key's JSON."""
    path: list[str]
    call: Call | None

    def value(self) -> Any:
        """The part that the path selects."""
        try:
            value = read_document(self.text)
        except ValueError:
            raise SourceError(f"{self.name} is not JSON that can be used here.") from None
        for key in self.path:
            if isinstance(value, dict) and key in value:
                value = value[key]
            elif isinstance(value, list) and _INDEX.fullmatch(key) and int(key) < len(value):
                value = value[int(key)]
            else:
                found = f" There it has {_outline(value)}." if self.call else ""
                raise SourceError(f"{self.name} names no part: {key[:100]!r} is missing.{found}")
        return value


def locate(source: str, calls: Sequence[Call], memory: Mapping[str, str]) -> Source:
    name = repr(source[:200])
    if not (parts := _SOURCE.fullmatch(source)):
        raise SourceError(f'{name} names nothing. Write it like "r3" or "r3/items/0".')
    path = [_unescaped(each) for each in parts[3].split("/")[1:]]
    if parts[1] is None:
        if (key := _unescaped(parts[2])) not in memory:
            raise SourceError(f"{name} names no key of working memory that you can use here.")
        return Source(name, memory[key], path, None)
    call = calls[int(parts[1]) - 1] if 0 < int(parts[1]) <= len(calls) else None
    if not (call and call.result):
        raise SourceError(f"{name} names no result. Only those of earlier steps have names.")
    return Source(name, text_of(call.result), path, call)


def _unescaped(key: str) -> str:
    return key.replace("~1", "/").replace("~0", "~")


def _outline(value: Any) -> str:
    if isinstance(value, dict):
        return f"the keys {', '.join(repr(key[:50]) for key in islice(value, 30)) or 'none'}"
    return f"{len(value)} items, from 0" if isinstance(value, list) else "a single value"
