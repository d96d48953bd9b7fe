"""Reading a request for a chat completion. A parameter is honoured, harmless, or refused."""

import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from toolrail.payloads import is_storable, to_json
from toolrail.requesting import as_context
from toolrail.v1.event_pb2 import Sampling
from toolrail.v1.turn_pb2 import StartTurnRequest, Turn
from toolrail_gateway.openai.errors import bad

_OWN_TOOLS = "The agent calls its own tools. To run ours from your loop, use ExecuteCalls or MCP."
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "function_call": ("auto",),
    "functions": ([],),
    "logit_bias": ({},),
    "logprobs": (False,),
    "modalities": (["text"],),
    "n": (1,),
    "presence_penalty": (0,),
    "response_format": ({"type": "text"},),
    "stop": ([],),
    "tool_choice": ("auto",),
    "tools": ([],),
    "top_logprobs": (0,),
    "top_p": (1,),
}
"""Values that ask for nothing. So does null, for any parameter."""
_HARMLESS = (
    *("metadata", "parallel_tool_calls", "prediction", "service_tier", "store"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_INSTEAD = {
    **dict.fromkeys(("tools", "tool_choice", "functions", "function_call"), _OWN_TOOLS),
    "response_format": "Give the agent an `output` instead.",
}
_RETRY_PAUSE_SECONDS = 10
_USUAL_TIMEOUT_SECONDS = 600

Tokens = Annotated[int, Field(gt=0, lt=2**32)]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = None
    tool_calls: Any = None
    function_call: Any = None


class _StreamOptions(_Strict):
    include_usage: bool | None = None


class _Ours(_Strict, extra="forbid"):
    context: dict[str, Any] | None = None
    conversation: str | None = None


class _Body(_Strict, extra="allow"):
    model: str
    messages: Annotated[list[_Message], Field(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    user: str | None = None
    safety_identifier: str | None = None
    toolrail: _Ours | None = None


@dataclass(frozen=True, slots=True)
class Asked:
    turn: StartTurnRequest
    is_streamed: bool
    wants_usage: bool


def read_request(data: bytes, headers: Mapping[str, str]) -> Asked:
    body = _parse(data)
    for name, value in (body.model_extra or {}).items():
        if name not in _HARMLESS and value not in (None, *_NEUTRAL.get(name, ())):
            instead = _INSTEAD.get(name, "Leave it out.")
            raise bad(name, f"{name[:100]!r} is not supported. {instead}", "unsupported_parameter")
    if body.stream_options and not body.stream:
        raise bad("stream_options", "`stream_options` needs `stream` to be true.")
    instructions, turns = _conversation(body.messages)
    ours, key = body.toolrail or _Ours(), headers.get("idempotency-key")
    turn = StartTurnRequest(
        agent=body.model,
        turns=turns,
        instructions=instructions,
        user=body.user or body.safety_identifier,
        conversation=ours.conversation,
        context=as_context(ours.context),
        sampling=Sampling(
            temperature=body.temperature, max_tokens=body.max_completion_tokens or body.max_tokens
        ),
        request_id=key or uuid.uuid4().hex,
        retry_of_seconds=0 if key else _retry_of_seconds(headers),
    )
    options = body.stream_options or _StreamOptions()
    return Asked(turn, bool(body.stream), bool(options.include_usage))


def _parse(data: bytes) -> _Body:
    try:
        value = json.loads(data.decode())
        is_text = is_storable(json.dumps(value, ensure_ascii=False))
    except (ValueError, RecursionError) as error:
        raise bad(None, f"The body is not valid JSON: {error}.", "invalid_json") from None
    if not (isinstance(value, dict) and is_text):
        raise bad(None, "The body must be a JSON object, with no half of a surrogate pair in it.")
    try:
        return _Body.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        path = "".join(f"[{e}]" if isinstance(e, int) else f".{e}" for e in first["loc"])[1:]
        raise bad(path, f"`{path[:200]}`: {first['msg']}.") from None


def _conversation(messages: list[_Message]) -> tuple[str, list[Turn]]:
    instructions, turns = list[str](), list[Turn]()
    for place, message in enumerate(messages):
        where = f"messages[{place}]"
        if message.role in ("tool", "function") or message.tool_calls or message.function_call:
            raise bad(
                where, f"`{where}` is a call or its result. {_OWN_TOOLS}", "unsupported_value"
            )
        text = _text(message.content, f"{where}.content")
        if message.role == "user":
            turns.append(Turn(input=text))
        elif message.role == "assistant":
            turns = turns or [Turn()]
            turns[-1].answer = "\n\n".join(filter(None, [turns[-1].answer, text]))
        else:
            instructions.append(text)
    if not turns or turns[-1].HasField("answer") or not turns[-1].input.strip():
        raise bad("messages", "`messages` must end with a user's message that is not empty.")
    return "\n\n".join(instructions), turns


def _text(content: Any, where: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise bad(where, f"`{where}` must be text, or a list of parts.")
    texts = []
    for place, part in enumerate(content):
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case _:
                kind = (
                    to_json(str(part.get("type"))[:40]) if isinstance(part, dict) else "no object"
                )
                message = f"`{where}[{place}]` is {kind}. An agent takes only parts with text."
                raise bad(f"{where}[{place}]", message, "unsupported_value")
    return "\n".join(texts)


def _retry_of_seconds(headers: Mapping[str, str]) -> float:
    """OpenAI's clients count their retries, and say how long they wait for each try."""
    count, timeout = 0, float(_USUAL_TIMEOUT_SECONDS)
    with suppress(ValueError):
        count = min(int(headers.get("x-stainless-retry-count", "")), 100)
        timeout = float(headers.get("x-stainless-read-timeout", ""))
    return max(0, count * (timeout + _RETRY_PAUSE_SECONDS))
