"""Servers that fail as those on other SDKs do. They are scripted, so no Python has to start."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.rig.apis import load
from tests.rig.fleet import is_alive, until
from toolrail import MCP, Agent
from toolrail.testing import AsyncLocalSession, call


class OldServer:
    """Like the TypeScript SDK's examples, it answers a session that it does not know with 400."""

    def __init__(self, api, on_call):
        self.session, self.ran, self._on_call = "first", 0, on_call
        api.answers = [self._answer] * 100

    async def _answer(self, request):
        if request.method != "POST":
            return web.Response(status=405)
        message = json.loads(await request.read())
        if (method := message["method"]) == "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "old", "version": "1"},
            }
            return self._result(message, result)
        if method == "tools/call" and (answer := self._on_call(self)):
            return answer
        if request.headers.get("mcp-session-id") != self.session:
            return refusal(400, "Bad Request: No valid session ID provided")
        if "id" not in message:
            return web.Response(status=202)
        self.ran += method == "tools/call"
        tools = [{"name": "pay", "inputSchema": {"type": "object"}}]
        return self._result(message, {"tools": tools, "content": []})

    def _result(self, message, result):
        body = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(body, headers={"mcp-session-id": self.session})


def refusal(status, words):
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": words}}
    return web.json_response(body, status=status)


async def pay(api):
    """Listing the tools blocks, and the server is on this loop."""
    agent = Agent(name="a", tools=[MCP(url=api.url)])
    async with await asyncio.to_thread(AsyncLocalSession, agent) as session:
        return (await session.run("Go.", [call("pay"), "Done."])).calls[0]


async def test_a_server_that_has_restarted_gets_a_new_session_and_the_write_once(api):
    server = OldServer(api, lambda server: setattr(server, "session", "second"))
    made = await pay(api)
    assert (made.error, server.ran) == (None, 1)


@pytest.mark.parametrize(
    ("status", "error"), [(400, "tool_error"), (200, "outcome_unknown"), (202, "outcome_unknown")]
)
async def test_a_failed_write_is_sent_once_and_the_servers_words_are_kept(api, status, error):
    OldServer(api, lambda _: refusal(status, "No funds"))
    made = await pay(api)
    assert made.error == error and ("202" if status == 202 else "No funds") in made.message
    assert sum(b"tools/call" in each.body for each in api.received) == 1


async def test_what_a_server_started_does_not_outlive_it(tmp_path):
    script = 'read request; sleep 30 >/dev/null & echo $! >"$0"'
    load(MCP(command=["sh", "-c", script, pid := tmp_path / "pid"]))
    await until(lambda: not is_alive(int(pid.read_text())), 5)


@pytest.mark.parametrize("secret", ["not-for-the-log", "/starts/like+a/path"])
def test_an_argument_is_a_secret_if_its_flag_says_so(caplog, secret):
    load(MCP(command=["sh", "-c", 'echo "Bad $2" >&2', "server", "--api-key", secret]))
    assert "Its last words were: Bad [secret:credential]" in caplog.text
