"""What a caller with its own loop or client waits for, with tools and a model that do nothing.

The cases take turns, so that a slow moment of the machine falls on them all.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path

import aiohttp

from tests.rig.fleet import KEY, free_port, open_fleet
from tests.rig.model import call, script
from toolrail import AsyncClient

ROUNDS = 100
BATCHES_BEFORE = 1000
TURNS_BEFORE = 100

_MCP = "2026-07-28"
_MCP_META = {
    "io.modelcontextprotocol/protocolVersion": _MCP,
    "io.modelcontextprotocol/clientCapabilities": {},
}


async def execute(client: AsyncClient, name: str, count: int, conversation: str = "") -> None:
    made = {"type": "tool_use", "name": name, "input": {"value": 1}}
    calls = [made | {"id": f"call_{n}"} for n in range(count)]
    batch = await client.execute(calls, tools=[name], conversation=conversation)
    assert not any(each["is_error"] for each in batch.results)


async def call_over_mcp(http: aiohttp.ClientSession) -> None:
    params = {"name": "read_total", "arguments": {"value": 1}, "_meta": _MCP_META}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"MCP-Protocol-Version": _MCP, "Mcp-Method": "tools/call", "Mcp-Name": "read_total"}
    async with http.post("/mcp", json=body, headers=headers) as response:
        assert (await response.json())["result"]["structuredContent"] == {"total": 1}


async def chat(http: aiohttp.ClientSession, messages: list[dict[str, str]] | None = None) -> None:
    messages = [] if messages is None else messages
    messages.append({"role": "user", "content": f"Hello at {time.time()}"})
    body = {"model": "brief", "messages": messages}
    async with http.post("/v1/chat/completions", json=body) as response:
        messages.append((await response.json())["choices"][0]["message"])


async def report(cases: Mapping[str, Callable[[], Awaitable[object]]]) -> None:
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, case in cases.items():
            began = time.perf_counter()
            await case()
            times[name].append(1000 * (time.perf_counter() - began))
    for name, each in times.items():
        print(f"| {name} | {statistics.median(each):.1f} |")


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            await fleet.start()
            client, port, history = fleet.client(), free_port(), []
            await fleet.spawn(["gateway", "--port", port]).says("is listening")
            url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {KEY}"}
            read = partial(execute, client, "read_total")
            async with aiohttp.ClientSession(url, headers=headers) as http:
                for _ in range(BATCHES_BEFORE):
                    await read(1, "long")
                for _ in range(TURNS_BEFORE):
                    await chat(http, history)
                one_call = script([call("read_total", value=1)])
                await report(
                    {
                        "A batch of 1 read": partial(read, 1),
                        "A batch of 64 reads": partial(read, 64),
                        "A batch of 1 write": partial(execute, client, "write_total", 1),
                        "1 read, in a conversation of up to 100 batches": partial(read, 1, "short"),
                        "1 read, in one of over 1,000": partial(read, 1, "long"),
                        "1 read over MCP": partial(call_over_mcp, http),
                        "A chat completion, first turn": partial(chat, http),
                        "A chat completion, turns 101 to 200": partial(chat, http, history),
                        "For scale: an agent's run with 1 read": partial(
                            client.run, "agent", one_call
                        ),
                    }
                )


if __name__ == "__main__":
    asyncio.run(main())
