"""The JSON values in a file, whether it is one document or JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.decoding.values import check_depth, fraction, not_finite, unique_keys

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(
    object_pairs_hook=unique_keys,
    parse_float=lambda text: float(fraction(text)),
    parse_constant=not_finite,
)


class ArchiveError(Exception):
    """A file cannot be imported. The message says where and why."""


@dataclass(frozen=True, slots=True)
class Document:
    line: int
    value: Any


@dataclass(frozen=True, slots=True)
class SessionLog:
    id: str
    events: list[Event]
    contents: dict[str, bytes] = field(default_factory=dict)
    """The bytes of files that travel with it, by their SHA-256."""


def documents(data: bytes) -> Iterator[Document]:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        message = f"Byte {error.start} of the file is not {error.encoding}. Save it as UTF-8."
        raise ArchiveError(message) from error
    line, counted, at = 1, 0, 0
    while (at := _skip_space(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = _DECODER.raw_decode(text, at)
            check_depth(text[counted:at], value)
        except json.JSONDecodeError as error:
            where = f"Line {error.lineno}, column {error.colno}"
            near = " ".join(text[max(error.pos - 12, counted) : error.pos + 12].split())
            raise ArchiveError(f"{where} is not JSON: {error.msg}, near {near!r}.") from error
        except (ValueError, RecursionError) as error:
            raise ArchiveError(f"The JSON at line {line} cannot be read: {error}.") from error
        yield Document(line, value)


def as_line(value: Any, *, sort_keys: bool = False) -> bytes:
    """ASCII, so that it is inert in a terminal and holds any text."""
    return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys).encode() + b"\n"


def _skip_space(text: str, at: int) -> int:
    return found.end() if (found := _SPACE.match(text, at)) else at
