"""Definitions, calls and results in the shapes of OpenAI's and Anthropic's APIs.

The SDK and the coordinator both read calls with this, so they agree on which a batch holds.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolrail.payloads import storable, to_json
from toolrail.v1.batch_pb2 import FORM_ANTHROPIC, FORM_OPENAI, FORM_RESPONSES, Form, SentCall
from toolrail.v1.catalog_pb2 import Tool
from toolrail.v1.coordinator_pb2 import CallView
from toolrail.v1.event_pb2 import Failure

Json = dict[str, Any]

FORMS = {"openai": FORM_OPENAI, "responses": FORM_RESPONSES, "anthropic": FORM_ANTHROPIC}
BATCH_AGENT = "(batches)"
"""What a session of batches has for an agent. No real one can have this name."""

_CUT_OFF = ("length", "content_filter", "max_tokens", "model_context_window_exceeded", "refusal")
_CALLS = ("function", "function_call", "tool_use", "tool_call", "invalid_tool_call")
_NOT_FUNCTIONS = ("custom", "custom_tool_call")


class FormError(ValueError):
    """The message says what to send instead."""


@dataclass(frozen=True, slots=True)
class Calls:
    form: Form.ValueType
    sent: list[SentCall]


def definition(form: Form.ValueType, name: str, tool: Tool) -> Json:
    named, schema = {"name": name, "description": tool.description}, input_schema(tool)
    if form == FORM_ANTHROPIC:
        return {**named, "input_schema": schema}
    if form == FORM_RESPONSES:  # which is strict unless told, and then refuses optional parameters
        return {"type": "function", **named, "parameters": schema, "strict": False}
    return {"type": "function", "function": {**named, "parameters": schema}}


def input_schema(tool: Tool) -> Json:
    """Some APIs insist on a `type` and on `properties`."""
    return {"type": "object", "properties": {}, **json.loads(tool.parameters)}


def read_calls(value: Any, write: Callable[[Any], str] = to_json) -> Calls:
    """From a response, a message, a list of calls or content, or one call.

    A call that is there twice, with its id, counts once.
    """
    items, is_cut_off = _items(value)
    forms, sent = set[Form.ValueType](), dict[object, SentCall]()
    for place, item in enumerate(items, 1):
        if found := _call(item, place, write):
            form, call = found
            forms.add(form)
            call.is_cut_off |= is_cut_off and place == len(items)
            key = (call.id, call.name, call.arguments) if call.id else place
            sent.setdefault(key, call)
    if not sent:
        raise FormError("There are no calls in `calls`. Send only a reply that has some.")
    if len(forms) > 1:
        raise FormError("The calls are in the forms of different APIs. Keep to one.")
    return Calls(forms.pop(), list(sent.values()))


def result(form: Form.ValueType, view: CallView) -> Json:
    """The call must have ended."""
    has_failed, call_id = view.HasField("failure"), view.call.id
    text = failure_text(view.failure) if has_failed else view.attempts[-1].result
    if form == FORM_ANTHROPIC:
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return {**block, "is_error": has_failed}
    if form == FORM_RESPONSES:
        return {"type": "function_call_output", "call_id": call_id, "output": text}
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def failure_text(failure: Failure) -> str:
    """What a model reads. These bytes are hashed into logs, so they never change."""
    return to_json(
        {"error": failure.error, "message": failure.message, "retryable": failure.retryable}
    )


def _items(value: Any) -> tuple[list[Any], bool]:
    """What may be calls, and whether the last was cut off."""
    match value:
        case list():
            return value, False
        case {"choices": [choice]}:
            return _items(choice)
        case {"choices": _}:
            raise FormError("The completion does not have exactly one choice. Send the one to run.")
        case {"message": dict(message)}:
            return _items(message)[0], value.get("finish_reason") in _CUT_OFF
        case {"output": list(items)}:
            return items, value.get("status") == "incomplete"
        case {"tool_calls": list(calls), "invalid_tool_calls": list(invalid)}:  # LangChain's
            facts = value.get("response_metadata")
            reasons = facts if isinstance(facts, dict) else {}
            reason = reasons.get("finish_reason") or reasons.get("stop_reason")
            return calls + invalid, reason in _CUT_OFF
        case {"tool_calls": list(calls)}:
            return calls, False
        case {"content": list(blocks)}:
            return blocks, value.get("stop_reason") in _CUT_OFF
        case dict():
            return [value], False
    raise FormError(
        "`calls` must be a model's response or message, or a list of its calls, "
        f"not {type(value).__name__}."
    )


def _call(
    item: Any, place: int, write: Callable[[Any], str]
) -> tuple[Form.ValueType, SentCall] | None:
    """None for text, reasoning and whatever else a reply has beside its calls."""
    if not isinstance(item, dict):
        raise FormError(f"Item {place} of `calls` is not an object.")
    kind = item.get("type") or ("function" if "function" in item else None)
    if kind in _NOT_FUNCTIONS:
        raise FormError(f"Item {place} of `calls` is a custom tool's. Send only function calls.")
    if kind not in _CALLS and (kind or "role" in item):
        return None
    match kind, item:
        case "function", {"function": {"name": str(name)} as function}:
            form, call_id, arguments = FORM_OPENAI, item.get("id"), function.get("arguments")
        case "function_call", {"name": str(name)}:
            form, call_id, arguments = FORM_RESPONSES, item.get("call_id"), item.get("arguments")
        case "tool_use", {"name": str(name)}:
            form, call_id, arguments = FORM_ANTHROPIC, item.get("id"), item.get("input")
        case "tool_call" | "invalid_tool_call", {"name": str() | None as given}:
            form, call_id, arguments = FORM_OPENAI, item.get("id"), item.get("args")
            name = given or ""
        case _:
            raise FormError(
                f"Item {place} of `calls` is not a call in OpenAI's or Anthropic's form: "
                "it needs a `type` and a tool's name."
            )
    return form, SentCall(
        id=storable(str(call_id or "")),
        name=storable(name),
        arguments=storable(arguments if isinstance(arguments, str) else write(arguments)),
        is_cut_off=item.get("status") in ("incomplete", "in_progress"),
    )
