"""Passing a value by reference: `{"value_from": SOURCE}` in a parameter that takes one.

The call's arguments stay as the model wrote them, so the value enters no prompt and is stored once.
Results never change, and memory is read as the step began, so a source always gives the same value.
"""

import json
import re
from contextlib import suppress
from typing import Any

from toolrail.payloads import to_json
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core import effort
from toolrail_coordinator.core.decoding.values import fraction, write, write_document
from toolrail_coordinator.core.messages import digest_of
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.schemas import compile_schema
from toolrail_coordinator.core.sources import Source, SourceError, locate
from toolrail_coordinator.core.state import Session

KEY = "value_from"
LOGGED_CHARACTERS = 2**14

_REFERENCE = {
    "type": "object",
    "properties": {KEY: {"type": "string"}},
    "required": [KEY],
    "additionalProperties": False,
}
_HOW = (
    f'To pass a value without copying it, write {{"{KEY}": "r3"}} for result r3, "r3/items/0" for '
    'a part of it, or "memory/KEY" for a key of working memory.'
)
# Models that see "string" among a parameter's types may write the reference as one.
_IN_A_STRING = re.compile(rf'\s*\{{\s*"{KEY}"\s*:\s*"([^"\\]*)"\s*\}}\s*')


def shown_parameters(tool: Tool) -> str:
    """The schema with each such parameter widened, so that a grammar allows its references too."""
    schema = json.loads(tool.parameters)
    for name in tool.by_reference:
        own = schema["properties"][name]
        description = own.pop("description", "") if isinstance(own, dict) else ""
        widened = {"anyOf": [own, _REFERENCE], "description": f"{description} {_HOW}".lstrip()}
        schema["properties"][name] = widened
    return to_json(schema)


def resolve(
    session: Session, tool: Tool, arguments: dict[str, Any], call: pb.Call
) -> dict[str, Any]:
    """The values of the call's references, each of which is noted in `call`.

    Raises:
        SourceError: One names nothing, or a value that its parameter does not take.
    """
    values: dict[str, Any] = {}
    for name in tool.by_reference:
        if (written := _source_in(arguments.get(name))) is None:
            continue
        source = locate(written, session.calls, session.memory())
        if source.call and not source.call.succeeded:
            raise SourceError(f"{name}: {source.name} is a failure, not a value.")
        effort.spend_on_reading(len(source.text))
        reference = call.references.add(parameter=name, source=written)
        values[name], reference.as_text = _choose_reading(tool, arguments | values, name, source)
        if not source.path and len(source.text) > LOGGED_CHARACTERS:
            continue  # its JSON is no shorter
        text = write_document(values[name]) if source.path else _spell(source, reference)
        if len(text) <= LOGGED_CHARACTERS:
            reference.value = text
    if values and (rule := _broken_rule(tool, arguments | values, None)):
        raise SourceError(f"The arguments break the schema at {rule}.")
    return values


def arguments_of(session: Session, call: Call, *, hashed: bool = False) -> str:
    """What the tool gets. If `hashed`, a hash stands for each value too large to be logged."""
    if not call.made.references:
        return call.made.arguments
    written = json.loads(call.made.arguments, parse_float=fraction)
    members = {name: write(value) for name, value in written.items()}
    for each in call.made.references:
        if not (text := each.value):
            source = locate(each.source, session.calls, call.memory)
            text = (
                to_json([digest_of(source.text).hex(), source.path])
                if hashed
                else _spell(source, each)
            )
        members[each.parameter] = text
    return f"{{{','.join(f'{to_json(name)}:{text}' for name, text in members.items())}}}"


def _source_in(value: Any) -> str | None:
    if isinstance(value, str) and (found := _IN_A_STRING.fullmatch(value)):
        return found[1]
    is_reference = isinstance(value, dict) and len(value) == 1 and isinstance(value.get(KEY), str)
    return value[KEY] if is_reference else None


def _choose_reading(
    tool: Tool, arguments: dict[str, Any], name: str, source: Source
) -> tuple[Any, bool]:
    """The value, and whether it is a result's text.

    A whole result is what its tool returned. If that does not fit, its text or its JSON may.
    """
    result = source.call.result if source.call and not source.path else None
    as_text = bool(result and not result.outcome.is_json)
    value = source.text if as_text else source.value()
    if not (rule := _broken_rule(tool, arguments | {name: value}, name)):
        return value, as_text
    if result:
        with suppress(SourceError):
            value = source.value() if as_text else source.text
            if not _broken_rule(tool, arguments | {name: value}, name):
                return value, not as_text
    raise SourceError(f"{name}: the value of {source.name} breaks the schema at {rule}.")


def _broken_rule(tool: Tool, arguments: dict[str, Any], name: str | None) -> str | None:
    return compile_schema(tool.parameters).broken_rule(arguments, name)


def _spell(source: Source, reference: pb.Reference) -> str:
    if source.path:
        return write_document(source.value())
    return to_json(source.text) if reference.as_text else source.text
