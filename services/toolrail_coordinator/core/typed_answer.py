"""Finding the one JSON value in a final answer that fits the agent's schema.

- Thinking, code fences and prose around the value are passed over.
- A value is read and converted as a call's arguments are.
- A value inside another is never the answer, and neither is any value beside broken JSON, which
  may have been its correction.
- In prose, anything but an object counts only if it ends a line, alone or after a colon.
- A value that fits is a draft if one of its type that does not fit follows it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from toolrail.payloads import storable
from toolrail_coordinator.core import effort
from toolrail_coordinator.core.decoding.literals import Cursor, CutOffError, UnreadableError
from toolrail_coordinator.core.decoding.quoting import end_of_thinking
from toolrail_coordinator.core.decoding.values import read_plain, spelling, write
from toolrail_coordinator.core.schemas import Fit, Schema, compile_schema

_MOST_CANDIDATES = 100
_SCALAR = r"""(?:"(?:[^"\\\n]|\\.)*+"|-?[0-9][0-9.eE+-]*+(?<!\.)|[Tt]rue|[Ff]alse|null|None)"""
_END_OF_LINE = re.compile(r"[ \t\r]*+$", re.MULTILINE)
_START = re.compile(
    rf"(?P<set_out>(?:^|(?<=: ))[ \t]{{0,8}})(?=\[|{_SCALAR}{_END_OF_LINE.pattern})"
    r"|(?=[\[\]{}])",
    re.MULTILINE,
)
_IN_A_SENTENCE = "An array inside a sentence is not read. Give the JSON alone."
_PLAINLY_JSON = re.compile(r"""\{\s*+(?:["']|\w++\s*+:)|\[\s*+["'\[{]""")
_BRACKET = re.compile(r"[\[\]{}]")


@dataclass(slots=True)
class _Candidate:
    value: Any
    source: str
    """As it was written, or nothing if that was not JSON."""
    is_in_a_sentence: bool = False


def read_answer(text: str, schema: str) -> tuple[str, str | None]:
    """The answer as JSON text and None, or "" and what to tell the model."""
    effort.spend_on_reading(len(text))
    compiled = compile_schema(schema)
    try:
        return _choose(_candidates(text), compiled)
    except UnreadableError as error:
        return "", storable(f"The answer is not valid JSON: {error}.")


def _choose(candidates: list[_Candidate], schema: Schema) -> tuple[str, str | None]:
    fitting: dict[str, str] = {}
    fitting_types: set[type] = set()
    misfits: list[Fit] = []
    for candidate in candidates:
        fit = schema.fit(candidate.value)
        if fit.faults or candidate.is_in_a_sentence:
            misfits.append(fit)
        else:
            source = "" if fit.repairs else candidate.source
            fitting.setdefault(spelling(fit.value), source or write(fit.value))
            fitting_types |= {_type(candidate.value), _type(fit.value)}
            misfits.clear()
    if len(fitting) > 1:
        return "", f"The answer holds {len(fitting)} different JSON values. Give exactly one."
    if fitting:
        misfits = [each for each in misfits if _type(each.value) in fitting_types]
    if misfits:
        faults = max(misfits, key=lambda each: len(write(each.value))).faults
        return "", f"The answer does not fit its schema. {faults}" if faults else _IN_A_SENTENCE
    return (fitting.popitem()[1], None) if fitting else ("", "The answer holds no JSON value.")


def _type(value: Any) -> type:
    return int if isinstance(value, Decimal) else type(value)


def _candidates(text: str) -> list[_Candidate]:
    with suppress(ValueError):
        return [_Candidate(read_plain(whole := text.strip()), whole)]
    found = []
    for candidate in _values_in(text[end_of_thinking(text) :]):
        found.append(candidate)
        if len(found) > _MOST_CANDIDATES:
            raise UnreadableError("it holds many values instead of one")
    return found


def _values_in(text: str) -> Iterator[_Candidate]:
    at = 0
    while found := _START.search(text, at):
        if text[start := found.end()] in "]}":  # what came before may be a broken value's inside
            raise UnreadableError(f"it has a `{text[start]}` that was never opened")
        cursor = Cursor(text, start)
        try:
            value = cursor.value()
        except UnreadableError as error:
            if isinstance(error, CutOffError) or _PLAINLY_JSON.match(text, start):
                raise
            at = max(_end_of_brackets(text, start), cursor.at)
            continue
        if cursor.fault:
            raise UnreadableError(cursor.fault)
        at = cursor.at
        is_set_out = found["set_out"] is not None and _END_OF_LINE.match(text, at)
        yield _Candidate(
            value,
            source="" if cursor.repairs else text[start:at].strip(),
            is_in_a_sentence=isinstance(value, list) and not is_set_out,
        )


def _end_of_brackets(text: str, start: int) -> int:
    """Past prose in brackets, such as a link's label, and any value inside it."""
    if not _BRACKET.match(text, start):
        return start + 1
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if not depth:
            return bracket.end()
    raise CutOffError("a bracket is never closed")
