"""The MCP server, whatever carries its messages. It has tools, and advertises nothing else."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from importlib.metadata import version
from typing import Any

import anyio.lowlevel
import mcp_types as mcp
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError

from toolrail.errors import RequestError
from toolrail.telemetry import Place, exports, serving
from toolrail_gateway.mcp import shapes
from toolrail_gateway.mcp.calling import Calls, Peer

Context = ServerRequestContext[Any, Any]

_CLIENTS_FAULT = ("INVALID_ARGUMENT", "NOT_FOUND")


def mcp_server(peer_of: Callable[[Context], Peer]) -> Server[Any]:
    calls = Calls()

    async def list_tools(context: Context, _: object) -> mcp.ListToolsResult:
        async with _asking_the_coordinator(context):
            peer = peer_of(context)
            tools = await peer.caller.tools_by_name(peer.agent, peer.scope)
        return mcp.ListToolsResult(tools=[shapes.listed(*each) for each in sorted(tools.items())])

    async def call_tool(context: Context, asked: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        wants_progress = (context.meta or {}).get("progress_token") is not None
        report = context.session.report_progress if wants_progress else None
        async with _asking_the_coordinator(context):
            peer = peer_of(context)
            call = await calls.make(peer, asked.name, asked.arguments or {}, report)
            if call.proto.call.refusal.error == "unknown_tool":
                raise MCPError(mcp.INVALID_PARAMS, call.proto.call.refusal.message)
            files = [await peer.caller.download(call.session_id, each.id) for each in call.files]
        return shapes.result(call, files)

    server = Server(
        "toolrail",
        version=version("toolrail"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # We read no `Mcp-Param` header. To check them, the SDK would list the tools for every call.
        get_tool_input_schema=lambda _: None,
    )
    server.middleware.clear()  # the SDK's own spans quote errors, and whatever a client names
    return server


@asynccontextmanager
async def _asking_the_coordinator(context: Context) -> AsyncIterator[None]:
    try:
        with _span(context):
            yield
    except RequestError as error:
        code = mcp.INVALID_PARAMS if error.status in _CLIENTS_FAULT else mcp.INTERNAL_ERROR
        raise MCPError(code, error.message) from None
    except asyncio.CancelledError:
        # gRPC raises a fresh one, which the SDK would take for the end of the whole connection.
        await anyio.lowlevel.checkpoint_if_cancelled()
        raise


def _span(context: Context) -> AbstractContextManager[None]:
    named = Place.parse(str((context.meta or {}).get("traceparent")))
    around = context.request.scope["traceparent"] if context.request else ""
    return serving(
        context.method,
        str(named or around),
        {"mcp.method.name": context.method},
        starts_work=context.method == "tools/call",
        is_exported=exports("traces"),
    )
