"""The model client against the bytes that a real SGLang 1.0.1 sent."""

import json
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from toolrail_coordinator.core.replies import ModelError, Reply
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.model.client import ModelClient
from toolrail_coordinator.settings import ModelSettings

RECORDINGS = Path(__file__).with_name("sglang")
PARIS = {"city": "Paris", "unit": "c"}


async def play(name):
    async def answer(request):
        recorded = (RECORDINGS / name).read_bytes()
        if name.endswith(".http400.json"):
            return web.Response(status=400, body=recorded, content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for at in range(0, len(recorded), 97):
            await response.write(recorded[at : at + 97])
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    async with TestServer(app) as server:
        client, reply = ModelClient(ModelSettings(str(server.make_url("/v1"))), "secret"), Reply()
        try:
            await client.complete(b"{}", Session("session"), "", reply, lambda: None)
        finally:
            await client.close()
    return reply


@pytest.mark.parametrize(
    ("name", "arguments", "finish", "tokens"),
    [
        ("named_strict", PARIS, "tool_calls", (166, 23, 38)),
        ("required_strict_again", PARIS, "tool_calls", (255, 254, 38)),
        ("named_add_ignored", {"city": "Rome", "unit": "c"}, "tool_calls", (166, 23, 50)),
        ("required_truncated", {"city": ""}, "length", (255, 254, 22)),
        (
            "required_nonstrict",
            {
                "city": {"type": "string", "maxLength": 20},
                "unit": {"enum": ["c", "f"]},
                "additionalProperties": False,
            },
            "tool_calls",
            (255, 37, 61),
        ),
    ],
)
async def test_a_call(name, arguments, finish, tokens):
    reply = await play(f"{name}.sse")
    assert [(c.name, json.loads(c.arguments)) for c in reply.calls] == [("get_weather", arguments)]
    usage = reply.usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens) == tokens
    assert (reply.finish_reason, str(reply.text)) == (finish, "")


@pytest.mark.parametrize(("name", "ending"), [("plain", "France, in"), ("auto", "Champ de Mars")])
async def test_text(name, ending):
    reply = await play(f"{name}.sse")
    assert str(reply.text).startswith("Paris, the City of Light") and str(reply.text).endswith(
        ending
    )
    assert (reply.calls, reply.finish_reason) == ([], "length")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("badref_tool.sse", "Failed to compile structural_tag grammar"),
        ("lookahead_tool.sse", "Lookahead is not supported"),
        ("overflow.http400.json", "maximum context length is 8186"),
        ("overflow_sum.http400.json", "maximum context length is 8192"),
        ("named_unknown.http400.json", "Tool 'nope' not found"),
    ],
)
async def test_a_refusal_has_the_servers_words_and_is_not_transient(name, words):
    with pytest.raises(ModelError, match=words) as caught:
        await play(name)
    assert not caught.value.failed.transient
