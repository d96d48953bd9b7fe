"""What stands between the coordinator and the local model's server during the benchmark.

llama.cpp makes a grammar from any tools that it is given. With `tool_choice: "none"` it writes the
same prompt, makes no grammar, and leaves the calls in the text for the coordinator to decode.
The proxy also answers, in the model's place, the closing request of a run, which is not scored.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import takewhile

import aiohttp
from aiohttp import web

from benchmarks.bfcl.cases import Json
from benchmarks.bfcl.tools import RECEIVED
from toolrail.errors import SetupError

CONSTRAINED, UNCONSTRAINED = ARMS = ("constrained", "unconstrained")
MAX_STEPS = 3
UNSCORED = "(The model was not asked for this reply.)"


def is_scored(messages: list[Json]) -> bool:
    """Whether the reply would be the first, or a correction that the run still has a step for."""
    if sum(each["role"] == "assistant" for each in messages) >= MAX_STEPS:
        return False
    since_reply = takewhile(lambda each: each["role"] != "assistant", reversed(messages))
    results = [json.loads(each["content"]) for each in since_reply if each["role"] == "tool"]
    return not results or any(RECEIVED not in result for result in results)


@asynccontextmanager
async def proxy(model_url: str) -> AsyncIterator[dict[str, str]]:
    """Yields the model's URL for each arm. Requests need the model's own key."""

    async def forward(request: web.Request) -> web.StreamResponse:
        body = await request.json() if request.can_read_body else None
        if body and not is_scored(body["messages"]):
            return _unscored()
        if body and request.match_info["arm"] == UNCONSTRAINED:
            body["tool_choice"] = "none"
        url = f"{model_url}/{request.match_info['path']}"
        headers = {"Authorization": request.headers.get("Authorization", "")}
        if body and not any(each["role"] == "assistant" for each in body["messages"]):
            # A cached prompt rounds differently from a fresh one, by enough to flip a near tie.
            # So it is put in the cache first, and both arms begin from the same numbers.
            warming = body | {"max_tokens": 1, "stream": False}
            async with http.post(url, json=warming, headers=headers) as warmed:
                await warmed.read()
        async with http.request(request.method, url, json=body, headers=headers) as upstream:
            response = web.StreamResponse(status=upstream.status)
            response.content_type = upstream.content_type
            await response.prepare(request)
            async for data in upstream.content.iter_any():
                await response.write(data)
            return response

    app = web.Application()
    app.router.add_get("/{arm}/v1/{path:models}", forward)
    app.router.add_post("/{arm}/v1/{path:chat/completions}", forward)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    connector = aiohttp.TCPConnector(force_close=True)  # the server drops kept-alive connections
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield {arm: f"http://127.0.0.1:{runner.addresses[0][1]}/{arm}/v1" for arm in ARMS}
        finally:
            await runner.cleanup()


async def check_arms(urls: dict[str, str], key: str) -> None:
    """Have the server itself say that the arms get one prompt, and only one of them a grammar."""
    function = {"name": "ping", "description": "Ping.", "parameters": {"type": "object"}}
    body = {
        "messages": [{"role": "user", "content": "Ping."}],
        "tools": [{"type": "function", "function": function}],
        "max_tokens": 1,
        "verbose": True,
    }
    prompts, with_grammar = set(), []
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"}) as http:
        for arm, url in urls.items():
            async with http.post(f"{url}/chat/completions", json=body) as response:
                used = (await response.json())["__verbose"]
            prompts.add(used["prompt"])
            with_grammar += [arm] * bool(used["generation_settings"]["grammar"])
    if len(prompts) > 1 or with_grammar != [CONSTRAINED]:
        raise SetupError(
            f"The arms got {len(prompts)} prompts, and these got a grammar: {with_grammar}. "
            "Find another way to turn off only the grammar in this version of llama.cpp."
        )


def _unscored() -> web.Response:
    chunk = {"choices": [{"index": 0, "delta": {"content": UNSCORED}, "finish_reason": "stop"}]}
    stream = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=stream, content_type="text/event-stream")
