"""The same few operations through each interface. Each has only those that it offers."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiohttp
import grpc

from tests.rig.console import Visitor, visitor
from tests.rig.fleet import KEY, Fleet, free_port
from toolrail import AsyncClient, Client
from toolrail.v1 import batch_pb2 as batches
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from toolrail.v1.event_pb2 import RUN_STATUS_COMPLETED

Json = dict[str, Any]

_BEARER = [("authorization", f"Bearer {KEY}")]
_ONE_STEP = 5
_MCP = "2026-07-28"
_MCP_META = {
    "io.modelcontextprotocol/protocolVersion": _MCP,
    "io.modelcontextprotocol/clientCapabilities": {},
}


def _as_calls(tool: str, arguments: Sequence[Json]) -> list[Json]:
    return [
        {"type": "tool_use", "id": f"call_{n}", "name": tool, "input": each}
        for n, each in enumerate(arguments)
    ]


class Grpc:
    """The generated stub, which leaves what a response abridges unfetched."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub: Any = CoordinatorServiceStub(channel)

    async def run(self, agent: str, text: str, session: str = "") -> None:
        request = api.StartRunRequest(agent=agent, input=text, session_id=session, wait=True)
        ended = await self._stub.StartRun(request, metadata=_BEARER)
        assert ended.run.status == RUN_STATUS_COMPLETED

    async def call(self, tool: str, arguments: Sequence[Json], conversation: str = "") -> None:
        request = api.ExecuteCallsRequest(
            calls=json.dumps(_as_calls(tool, arguments)),
            scope=batches.Scope(tools=[tool]),
            conversation=conversation,
        )
        run = (await self._stub.ExecuteCalls(request, metadata=_BEARER)).run
        assert all(each.ended and not each.HasField("failure") for each in run.calls)

    async def read(self, session: str) -> None:
        await self._stub.GetSession(api.GetSessionRequest(session_id=session), metadata=_BEARER)

    async def list_tools(self) -> None:
        request = batches.ListToolsRequest(scope=batches.Scope(tools=["*"]))
        await self._stub.ListTools(request, metadata=_BEARER)

    async def watch(self, session: str) -> None:
        request = api.WatchSessionRequest(session_id=session)
        async for _ in self._stub.WatchSession(request, metadata=_BEARER):
            pass


class Async:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def run(self, agent: str, text: str, session: str = "") -> None:
        run = await self._client.run(agent, text, session_id=session)
        assert run.status == "completed" and not any(each.error for each in run.calls)

    async def call(self, tool: str, arguments: Sequence[Json], conversation: str = "") -> None:
        calls = _as_calls(tool, arguments)
        batch = await self._client.execute(calls, tools=[tool], conversation=conversation)
        assert not any(each["is_error"] for each in batch.results)

    async def read(self, session: str) -> None:
        await self._client.get_session(session)

    async def list_tools(self) -> None:
        await self._client.list_tools(tools=["*"])

    async def watch(self, session: str) -> None:
        async for _ in self._client.watch(session):
            pass


class Blocking:
    """In a thread, since this one serves the model."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def run(self, agent: str, text: str, session: str = "") -> None:
        run = await asyncio.to_thread(self._client.run, agent, text, session_id=session)
        assert run.status == "completed"

    async def call(self, tool: str, arguments: Sequence[Json]) -> None:
        batch = await asyncio.to_thread(
            self._client.execute, _as_calls(tool, arguments), tools=[tool]
        )
        assert not any(each["is_error"] for each in batch.results)

    async def read(self, session: str) -> None:
        await asyncio.to_thread(self._client.get_session, session)

    async def list_tools(self) -> None:
        await asyncio.to_thread(self._client.list_tools, tools=["*"])

    async def watch(self, session: str) -> None:
        await asyncio.to_thread(list, self._client.watch(session))


class Cli:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    async def read(self, session: str) -> None:
        await self._command("sessions", "show", session)

    async def list_tools(self) -> None:
        await self._command("catalog", "list")

    async def watch(self, session: str) -> None:
        await self._command("sessions", "watch", session)

    async def _command(self, *arguments: str) -> None:
        status, _, complaint = await self._fleet.toolrail(*arguments)
        assert status == 0, complaint


class Console:
    """The requests that a browser makes, without its drawing."""

    def __init__(self, person: Visitor) -> None:
        self._person = person

    async def read(self, session: str) -> None:
        await self._person.read(f"/sessions/{session}")

    async def list_tools(self) -> None:
        await self._person.read("/tools")

    async def watch(self, session: str) -> None:
        """The stream stays open for later runs, so it is left at the end of a run of one step."""
        async with self._person.http.get(f"{self._person.url}/sessions/{session}/live") as news:
            async for line in news.content:
                if line.startswith(b"data:") and json.loads(line[5:]).get("number") == _ONE_STEP:
                    return
        raise AssertionError("The stream ended early.")


class Mcp:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http

    async def call(self, tool: str, arguments: Sequence[Json], conversation: str = "") -> None:
        """A request each, all at once."""
        asked = [{"name": tool, "arguments": each} for each in arguments]
        results = await asyncio.gather(*(self._ask("tools/call", e, conversation) for e in asked))
        assert not any(each["isError"] for each in results)

    async def list_tools(self) -> None:
        await self._ask("tools/list", {})

    async def _ask(self, method: str, params: Json, conversation: str = "") -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": method}
        named = {"Mcp-Name": params["name"]} if params else {}
        async with self._http.post(
            "/mcp",
            params={"conversation": conversation} if conversation else {},
            json=body | {"params": params | {"_meta": _MCP_META}},
            headers={"MCP-Protocol-Version": _MCP, "Mcp-Method": method, **named},
        ) as response:
            return (await response.json())["result"]


class OpenAi:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http

    async def run(self, agent: str, text: str, history: list[Json] | None = None) -> None:
        """The turn is added to the history."""
        messages = [] if history is None else history
        messages.append({"role": "user", "content": text})
        async with self._post(agent, messages) as response:
            messages.append((await response.json())["choices"][0]["message"])

    async def stream(self, agent: str, text: str) -> None:
        async with self._post(agent, [{"role": "user", "content": text}], stream=True) as response:
            assert b'"finish_reason":"stop"' in await response.read()

    def _post(self, agent: str, messages: list[Json], **more: object) -> Any:
        body = {"model": agent, "messages": messages, **more}
        return self._http.post("/v1/chat/completions", json=body, raise_for_status=True)


@asynccontextmanager
async def interfaces(fleet: Fleet) -> AsyncIterator[dict[str, Any]]:
    """By name. It starts a gateway."""
    address, port = fleet.coordinators[0].address, free_port()
    await fleet.spawn(["gateway", "--port", port]).says("is listening")
    url = f"http://127.0.0.1:{port}"
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        http = await enter(aiohttp.ClientSession(url, headers=dict(_BEARER)))
        yield {
            "gRPC": Grpc(await enter(grpc.aio.insecure_channel(address))),
            "`AsyncClient`": Async(fleet.client()),
            "`Client`": Blocking(stack.enter_context(Client(address, api_key=KEY))),
            "CLI": Cli(fleet),
            "Console": Console(await enter(visitor(url))),
            "MCP": Mcp(http),
            "OpenAI": OpenAi(http),
        }
