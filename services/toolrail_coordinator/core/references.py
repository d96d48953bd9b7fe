"""Passing a value by reference: `{"value_from": SOURCE}` in a parameter that takes one.

The call's arguments stay as the model wrote them, so the value enters no prompt and is stored once.
Results never change, and memory is read as the step began, so a source always gives the same value.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from toolrail.payloads import storable, to_json
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.decoding.values import fraction, write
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
        reference = call.references.add(parameter=name, source=written)
        values[name] = _choose_reading(tool, arguments | values, source, reference)
        is_small = source.path or len(source.text) <= LOGGED_CHARACTERS
        if is_small and len(text := _spell(source, reference)) <= LOGGED_CHARACTERS:
            reference.value = text
    return values


def arguments_of(session: Session, call: Call) -> str:
    """What the tool gets."""
    if not call.made.references:
        return call.made.arguments
    members = {
        name: write(value)
        for name, value in json.loads(call.made.arguments, parse_float=fraction).items()
    }
    for each in call.made.references:
        members[each.parameter] = each.value or _spell(
            locate(each.source, session.calls, call.memory), each
        )
    return f"{{{','.join(f'{to_json(name)}:{text}' for name, text in members.items())}}}"


def _source_in(value: Any) -> str | None:
    if isinstance(value, str) and (found := _IN_A_STRING.fullmatch(value)):
        return found[1]
    is_reference = isinstance(value, dict) and len(value) == 1 and isinstance(value.get(KEY), str)
    return value[KEY] if is_reference else None


def _choose_reading(
    tool: Tool, arguments: Mapping[str, Any], source: Source, reference: pb.Reference
) -> Any:
    """A whole result is what its tool returned. If that does not fit, its text or its JSON may."""
    readings = [False]
    if source.call and source.call.result and not source.path:
        is_json = source.call.result.outcome.is_json
        readings = [not is_json, is_json]
    name, validator, rule = reference.parameter, compile_schema(tool.parameters).validator, ""
    for reference.as_text in readings:
        try:
            value = source.text if reference.as_text else source.value()
        except SourceError:
            if rule:
                break
            raise
        errors = validator.iter_errors({**arguments, name: value})
        if not (fault := next((each for each in errors if each.instance_path[:1] == [name]), None)):
            return value
        rule = rule or "/".join(map(str, fault.schema_path))
    raise SourceError(f"{name}: the value of {source.name} breaks the schema at {rule[:200]}.")


def _spell(source: Source, reference: pb.Reference) -> str:
    if source.path:
        return storable(write(source.value()))
    return to_json(source.text) if reference.as_text else source.text
