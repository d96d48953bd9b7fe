"""What the coordinator relies on SGLang for. Each check returns what it saw."""

import asyncio
import json
import time
from dataclasses import replace

import aiohttp

from benchmarks.engine.chat import Chat, Engine, open_client
from tests.rig.notes import unique_note
from toolrail.errors import SetupError
from toolrail.v1.catalog_pb2 import EFFECT_READ, Tool
from toolrail.v1.event_pb2 import ModelFailed
from toolrail_coordinator.core.asking import AskModel, next_request
from toolrail_coordinator.core.replies import ModelError

CALLS = 20
ABORT_SECONDS = 2
_ASK = "Put this note on a shelf."


def _shelve(**properties: object) -> Tool:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    parameters = json.dumps(schema | {"additionalProperties": False})
    return Tool(name="shelve", description=_ASK, parameters=parameters, effect=EFFECT_READ)


_SHELVE = _shelve(
    shelf={"enum": ["QX-17", "ZK-42"]},
    copies={"type": "integer", "minimum": 1, "maximum": 99},
    urgent={"type": "boolean"},
)


async def discovery(engine: Engine) -> str:
    settings = json.loads(engine.client.settings_for(Chat(engine, _ASK, 1).session, "tenant", 1))
    assert "cache_salt" in settings, "it was not taken for SGLang"
    return f"{settings['model']}, with a context of {engine.client.context:,}"


async def key(engine: Engine) -> str:
    for wrong in (None, "not-the-key"):
        async with open_client(replace(engine.settings, api_key=wrong)) as client:
            try:
                await client.connect()
            except SetupError as error:
                assert "refused our key" in str(error), error
            else:
                raise AssertionError(f"it listed its models for the key {wrong}")
            failed = await _failure(Chat(replace(engine, client=client), _ASK, 1))
            assert "HTTP 401" in failed.message and not failed.transient, failed
    return "a missing key and a wrong one are refused"


async def text(engine: Engine) -> str:
    chat = Chat(engine, _ASK, 64)
    replied = await chat.step()
    assert chat.chunks > 1 and replied.finish_reason == "length", replied
    assert replied.usage.prompt_tokens and replied.usage.completion_tokens == 64, replied.usage
    return f"64 tokens in {chat.chunks} chunks, with usage"


async def constrained_calls(engine: Engine) -> str:
    replies = await asyncio.gather(*(Chat(engine, _ASK, 256, _SHELVE).step() for _ in range(CALLS)))
    for replied in replies:
        assert replied.calls and replied.finish_reason == "tool_calls", replied
        assert not any(each.HasField("refusal") or each.repairs for each in replied.calls), replied
    return f"{CALLS} replies of {CALLS} are valid with no repair"


async def cache(engine: Engine) -> str:
    note = f"{_ASK} {unique_note(0, 2000)}"
    chat = Chat(engine, note, 256, _SHELVE)
    first, second = (await chat.step()).usage, (await chat.step()).usage
    assert not first.cached_tokens and second.cached_tokens >= 0.9 * first.prompt_tokens, second
    same = (await Chat(engine, note, 256, _SHELVE, chat.tenant).step()).usage
    other = (await Chat(engine, note, 256, _SHELVE).step()).usage
    assert same.cached_tokens >= 0.9 * first.prompt_tokens, same
    assert not other.cached_tokens, other
    return (
        f"after a prompt of {first.prompt_tokens:,} tokens, the next step has "
        f"{second.cached_tokens:,} cached, the tenant's next session {same.cached_tokens:,}, "
        "and another tenant's none"
    )


async def priority(engine: Engine) -> str:
    chat = Chat(engine, _ASK, 8)
    for expected in (0, 1):
        await chat.step()
        assert json.loads(chat.request.settings)["priority"] == expected, chat.request
        chat.say("Go on.")
    return "0 and 1 are accepted"


async def cut_off_call(engine: Engine) -> str:
    replied = await Chat(engine, _ASK, 64, _shelve(note={"enum": [unique_note(0, 200)]})).step()
    assert [each.refusal.error for each in replied.calls] == ["truncated"], replied
    return "refused as truncated"


async def overflow(engine: Engine) -> str:
    context = engine.client.context
    for words, max_tokens in ((context, 8), (context // 2, context // 2)):
        failed = await _failure(Chat(engine, unique_note(0, words), max_tokens))
        assert 0 < failed.context_tokens < context and failed.transient, failed
    return "recognised for a prompt alone, and for one with its reply"


async def bad_grammar(engine: Engine) -> str:
    tool = _shelve(copies={"type": "integer", "minimum": 0.5})  # xgrammar wants a whole number
    chat = Chat(engine, _ASK, 64, tool)
    failed = await _failure(chat)
    assert failed.bad_grammar and next_request(chat.session) == AskModel(), failed
    replied = await chat.step()
    assert not chat.request.constrained and replied.usage.completion_tokens, replied
    return "recognised, and the next request is answered without it"


async def cancel(engine: Engine) -> str:
    chat = Chat(engine, _ASK, min(engine.client.context // 2, 8192))
    step = asyncio.create_task(chat.step())
    try:
        while not (chat.chunks and await _running(engine)):
            assert not step.done(), step.exception() or "the reply ended before it was seen to run"
            await asyncio.sleep(0.01)
    finally:
        step.cancel()
    start = time.monotonic()
    while await _running(engine):
        assert time.monotonic() - start < ABORT_SECONDS, "it is still generating"
        await asyncio.sleep(0.01)
    return f"nothing is running after {(time.monotonic() - start) * 1000:.0f} ms"


async def _failure(chat: Chat) -> ModelFailed:
    try:
        await chat.step()
    except ModelError as error:
        return error.failed
    raise AssertionError("the request was answered")


async def _running(engine: Engine) -> int:
    url = f"{engine.settings.url.rstrip('/')}/loads"
    headers = {"Authorization": f"Bearer {engine.settings.api_key}"}
    async with aiohttp.request("GET", url, headers=headers) as response:
        assert response.ok, f"/v1/loads answers HTTP {response.status}: use SGLang's own port"
        return sum(each["num_running_reqs"] for each in (await response.json())["loads"])


CHECKS = (
    discovery,
    key,
    text,
    constrained_calls,
    cache,
    priority,
    cut_off_call,
    overflow,
    bad_grammar,
    cancel,
)
