"""From a caller's Python values to the API's requests, refusing what they cannot carry."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.errors import RequestError
from toolrail.instructions import added_instructions
from toolrail.marks import marked
from toolrail.payloads import chunks, is_storable, to_json
from toolrail.v1.coordinator_pb2 import ForkSessionRequest, ImportSessionsRequest, StartRunRequest
from toolrail.v1.event_pb2 import RunStarted, ToolNames

MAX_IMPORT_BYTES = 256 * 2**20
TOO_LARGE_TO_IMPORT = f"The file is larger than {MAX_IMPORT_BYTES // 2**20} MiB. Split it."


def start_request(
    agent: str,
    input: str,
    *,
    session_id: str | None = None,
    user: str | None = None,
    instructions: str | None = None,
    context: Mapping[str, Any] | None = None,
    memory: Mapping[str, Any] | None = None,
    tools: Sequence[str] | None = None,
    request_id: str | None = None,
    interrupt: bool = False,
) -> StartRunRequest:
    check_text(agent=agent, input=input, user=user or "", request_id=request_id or "")
    return StartRunRequest(
        agent=agent,
        input=input,
        session_id=session_id,
        user=user,
        instructions=None if instructions is None else _text("`instructions`", instructions),
        context=as_context(context),
        memory=None if memory is None else _seed(memory),
        tools=None if tools is None else tool_names(tools),
        request_id=request_id or uuid.uuid4().hex,
        interrupt=interrupt,
    )


def run_started(request: StartRunRequest, run_id: str, context_names: Sequence[str]) -> RunStarted:
    """What the log holds of the request."""
    return RunStarted(
        run_id=run_id,
        agent=request.agent,
        input=request.input,
        user=request.user,
        instructions=added_instructions(request.instructions, request.input),
        context_names=context_names,
        memory=request.memory,
        tools=request.tools if request.HasField("tools") else None,
    )


def fork_request(
    session_id: str,
    at: int,
    input: str,
    result: tuple[int, str] | None,
    context: Mapping[str, Any] | None,
    request_id: str | None,
) -> ForkSessionRequest:
    call, text = result or (0, None)
    check_text(input=input, result=text or "", request_id=request_id or "")
    return ForkSessionRequest(
        session_id=session_id,
        at=at,
        input=input,
        call=call,
        result=text,
        context=as_context(context),
        request_id=request_id or uuid.uuid4().hex,
    )


def import_requests(data: bytes, agent: str) -> list[ImportSessionsRequest]:
    check_text(agent=agent)
    if not isinstance(data, bytes):
        raise invalid(f"`data` must be the file's bytes, not {type(data).__name__}.")
    if len(data) > MAX_IMPORT_BYTES:
        raise invalid(TOO_LARGE_TO_IMPORT)
    first = ImportSessionsRequest(agent=agent, request_id=uuid.uuid4().hex)
    return [first, *(ImportSessionsRequest(chunk=each) for each in chunks(data))]


def check_text(**fields: object) -> None:
    for name, value in fields.items():
        _text(f"`{name}`", value)


def as_context(context: Mapping[str, Any] | None) -> str | None:
    try:
        return as_json("The context", marked(dict(context))) if context else None
    except RecursionError:
        raise invalid("The context has no JSON form: it is too deeply nested.") from None


def _seed(memory: Mapping[str, Any]) -> dict[str, str]:
    if not isinstance(memory, Mapping):
        raise invalid(f"`memory` must be a dictionary, not {type(memory).__name__}.")
    return {
        _text("A key of `memory`", key): as_json(f"The value of {key!r} in `memory`", value)
        for key, value in memory.items()
    }


def tool_names(tools: Sequence[str]) -> ToolNames:
    if isinstance(tools, str):
        raise invalid(f"`tools` must be a list of names, such as [{tools!r}].")
    return ToolNames(names=[_text("A name in `tools`", name) for name in tools])


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise invalid(f"{what} must be a string, not {type(value).__name__}.")
    if not is_storable(value):
        raise invalid(f"{what} holds a lone surrogate, which is not text. Decode it properly.")
    return value


def as_json(what: str, value: object) -> str:
    try:
        return to_json(value)
    except ValueError as error:
        raise invalid(f"{what} has no JSON form: {error}.") from error


def invalid(message: str) -> RequestError:
    return RequestError("INVALID_ARGUMENT", message)
