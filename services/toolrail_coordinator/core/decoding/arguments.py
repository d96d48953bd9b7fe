"""A call's arguments, from the text that the model wrote to a JSON object.

- Text that is a faultless object stays byte for byte as it is.
- Blank text and `null` are the empty object. A string is read as the text that it holds.
- Of several objects in a row, empty ones and repeats are dropped. Two that differ are refused.
- Text that stops early is never completed.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from toolrail_coordinator.core.decoding.fragments import WrittenCall
from toolrail_coordinator.core.decoding.literals import Cursor, CutOffError, UnreadableError
from toolrail_coordinator.core.decoding.values import read_plain, spelling, write

_MOST_ENCODINGS = 3
_FENCED = re.compile(r"\s*+```(?:json)?(.*)```\s*+", re.DOTALL)


@dataclass(slots=True)
class Arguments:
    value: dict[str, Any] = field(default_factory=dict)
    text: str = "{}"
    repairs: list[str] = field(default_factory=list)
    fault: str = ""
    """A sentence for the model."""
    is_cut_off: bool = False


def read_arguments(call: WrittenCall) -> Arguments:
    text = call.arguments
    try:
        if isinstance(value := read_plain(text), dict):
            return Arguments(value, text)
    except ValueError:
        pass  # the slow path says why
    try:
        return _read(text)
    except CutOffError:
        return Arguments(is_cut_off=True)
    except UnreadableError as error:
        return _last_snapshot(call.pieces) or Arguments(
            fault=f"The arguments are not valid JSON: {error}."
        )


def _last_snapshot(pieces: list[str]) -> Arguments | None:
    """Some servers send all the text so far in each fragment."""
    if len(pieces) < 2 or not all(b.startswith(a) for a, b in pairwise(pieces)):
        return None
    arguments = read_arguments(WrittenCall(pieces=pieces[-1:]))
    arguments.repairs.insert(0, "took the last of several snapshots of the arguments")
    return arguments


def _read(text: str) -> Arguments:
    repairs: list[str] = []
    value = _one_value(text, repairs)
    for _ in range(_MOST_ENCODINGS):
        if isinstance(value, str):
            repairs.append("decoded arguments that were a string")
            value = _one_value(value, repairs)
    if value is None:
        value = {}
        repairs.append("read blank or null arguments as none")
    if not isinstance(value, dict):
        return Arguments(fault="The arguments must be a JSON object.")
    return Arguments(value, write(value) if repairs else text, repairs)


def _one_value(text: str, repairs: list[str]) -> Any:
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
        repairs.append("took the arguments out of a code fence")
    found = _values(text, repairs)
    if len(found) < 2:
        return found[0] if found else None
    distinct = {spelling(each): each for each in found if each not in ({}, None, "")}
    if len(distinct) > 1:
        raise UnreadableError("they are several different values, not one object")
    repairs.append("dropped empty or repeated copies of the arguments")
    return distinct.popitem()[1] if distinct else {}


def _values(text: str, repairs: list[str]) -> list[Any]:
    cursor, found = Cursor(text), []
    while cursor.peek():
        found.append(cursor.value())
    if cursor.fault:
        raise UnreadableError(cursor.fault)
    repairs += cursor.repairs
    return found
