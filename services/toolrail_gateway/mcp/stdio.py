"""MCP over this process's stdin and stdout, for a desktop client that starts it."""

import uuid
from collections.abc import Sequence

from mcp.server.stdio import stdio_server

from toolrail.connection import Channels, checked_key
from toolrail_gateway.callers import Caller
from toolrail_gateway.mcp.calling import Peer, read_context
from toolrail_gateway.mcp.server import mcp_server


async def serve_stdio(
    address: str | None,
    *,
    agent: str,
    tools: Sequence[str],
    user: str,
    conversation: str,
    context: str | None,
) -> None:
    values, channels = read_context("TOOLRAIL_CONTEXT", context), Channels(address)
    caller = Caller(channels, checked_key(None))
    peer = Peer(caller, agent, tools, user, values, conversation or f"mcp {uuid.uuid4()}")
    server = mcp_server(lambda _: peer)
    try:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        await channels.close()
