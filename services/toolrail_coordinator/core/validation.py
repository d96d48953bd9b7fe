"""From a call as the model wrote it to a call that may run, or its refusal. Nothing is guessed."""

import json
import math
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NoReturn

from toolrail.payloads import is_storable, storable, to_json
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.replies import Reply, WrittenCall
from toolrail_coordinator.core.schemas import Schema, compile_schema
from toolrail_coordinator.core.state import Session

__all__ = ["Schema", "are_same", "compile_schema", "read_reply", "review", "review_call"]

MAX_DEPTH = 100
_MOST_FAULTS = 20
_MOST_NAMES = 50


def read_reply(session: Session, reply: Reply) -> pb.ModelReplied:
    """A finished reply, as the log will hold it."""
    return pb.ModelReplied(
        text=str(reply.text),
        reasoning=str(reply.reasoning),
        calls=review(session, reply.calls, reply.finish_reason),
        finish_reason=reply.finish_reason,
        usage=reply.usage,
    )


def review(session: Session, written: Sequence[WrittenCall], finish_reason: str) -> list[pb.Call]:
    """The calls of a finished reply."""
    calls = []
    ids = set()
    for place, each in enumerate(written):
        # Some servers close the JSON themselves at the token limit, so it can look whole.
        cut_off = finish_reason in ("length", "content_filter") and place == len(written) - 1
        call = review_call(session, each, place, cut_off=cut_off)
        if not call.id or call.id in ids:
            call.id = f"toolrail_{call.number}"
        while call.id in ids:  # a model may imitate the ids that it has seen
            call.id += "_"
        ids.add(call.id)
        calls.append(call)
    return calls


def review_call(
    session: Session, written: WrittenCall, place: int, *, cut_off: bool = False
) -> pb.Call:
    """One call, at `place` (from 0) in the reply that would open the session's next step."""
    text = written.arguments
    call = pb.Call(
        number=len(session.calls) + place + 1,
        id=storable(written.id),
        name=storable(written.name),
    )
    arguments, fault = _parse(text)
    if fault or not text.strip():
        call.arguments, call.raw_arguments = "{}", storable(text)
    else:
        call.arguments = text

    tool = session.tools.get(written.name)
    if cut_off:
        _refuse(call, "truncated", _CUT_OFF)
    elif tool is None:
        names = ", ".join(islice(session.tools, _MOST_NAMES)) or "none"
        _refuse(call, "unknown_tool", f"No tool is named {call.name[:100]!r}. The tools: {names}.")
    elif len(session.run.calls) + place >= session.agent.max_calls:
        _refuse(call, "denied", f"The run has used all {session.agent.max_calls} of its calls.")
    elif fault is _CUT_OFF:
        _refuse(call, "truncated", _CUT_OFF)
    elif fault := fault or _schema_faults(tool, arguments):
        _refuse(call, "invalid_arguments", f"{fault} Correct the arguments and call again.")
    elif tool.keys:
        call.keys.extend(_keys(tool, arguments))
    return call


def are_same(tool: Tool, first: pb.Call, second: pb.Call) -> bool:
    """Whether two calls ask for the same thing, however they spell it."""
    if first.name != second.name:
        return False
    defaults = compile_schema(tool.parameters).defaults
    return bool(defaults | json.loads(first.arguments) == defaults | json.loads(second.arguments))


_CUT_OFF = "The call was cut off before its end, so it did not run. Call again, more briefly."


def _refuse(call: pb.Call, error: str, message: str) -> None:
    call.refusal.error, call.refusal.message = error, message


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        raise ValueError("an object names one key twice")
    return merged


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _not_a_number(text)


def _not_a_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_not_a_number
)


def _parse(text: str) -> tuple[dict[str, Any], str | None]:
    if not text.strip():
        return {}, None
    try:
        arguments = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated string"):
            return {}, _CUT_OFF
        return {}, f"The arguments are not valid JSON: {error}."
    except (ValueError, RecursionError) as error:
        return {}, f"The arguments are not valid JSON: {storable(str(error))}."
    if not isinstance(arguments, dict):
        return {}, "The arguments must be a JSON object."
    if text.count("{") + text.count("[") > MAX_DEPTH and _depth(arguments) > MAX_DEPTH:
        return {}, f"The arguments are nested more than {MAX_DEPTH} levels deep."
    if not is_storable(json.dumps(arguments, ensure_ascii=False) if "\\u" in text else text):
        return {}, "The arguments hold half of a surrogate pair, which is not text."
    return arguments, None


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
    return depth


def _schema_faults(tool: Tool, arguments: dict[str, Any]) -> str | None:
    validator = compile_schema(tool.parameters).validator
    if validator.is_valid(arguments):
        return None
    faults = []
    for error in islice(validator.iter_errors(arguments), _MOST_FAULTS):
        where = ".".join(map(str, error.instance_path))
        what = error.message
        if len(what) > 300:  # the message quotes the value, and ends with what is wrong with it
            what = f"{what[:100]} ... {what[-200:]}"
        faults.append(f"{where[:200]}: {what}." if where else f"{what}.")
    return " ".join(faults)


def _keys(tool: Tool, arguments: dict[str, Any]) -> list[str]:
    values = compile_schema(tool.parameters).defaults | arguments

    def spell(field: re.Match[str]) -> str:
        value = _normal(values.get(field[1]))
        return storable(value) if isinstance(value, str) else to_json(value)

    return sorted({re.sub(r"\{([^{}]*)\}", spell, template) for template in tool.keys})


def _normal(value: Any) -> Any:
    """One spelling for equal values: 7 and 7.0 are one resource."""
    if isinstance(value, dict):
        return {key: _normal(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normal(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
