"""A small MCP server on the official SDK: `mcp_server.py stdio|http|sse modern|legacy [PORT]`.

A legacy one knows only the 2025 protocol. It notes what it does in the file that JOURNAL names.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import mcp_types as types
import uvicorn
from mcp.server.lowlevel.server import NotificationOptions
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from starlette.responses import Response

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
READ = types.ToolAnnotations(read_only_hint=True)

server = MCPServer("rig", log_level="WARNING")


def note(what, label):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(json.dumps({"what": what, "label": label, "pid": os.getpid()}) + "\n")


@server.tool(annotations=READ)
def add(a: int, ctx: int) -> int:
    """Add two numbers."""
    return a + ctx


@server.tool(name="about/me", annotations=READ)
def about(context: Context) -> dict[str, object]:
    request = context.request_context
    headers = dict(request.request.headers) if request.request else {}
    facts = {"pid": os.getpid(), "protocol": request.protocol_version}
    return facts | {"env": dict(os.environ), "authorization": headers.get("authorization")}


@server.tool()
async def work(context: Context, label: str, until: str = "") -> str:
    note("start", label)
    try:
        await context.report_progress(1, 4, "Warming up")
        while until and not Path(os.environ["JOURNAL"]).with_name(until).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note("cancelled", label)
        raise
    note("end", label)
    return label


@server.tool()
async def hang(label: str) -> None:
    note("start", label)
    time.sleep(60)


@server.tool()
def fail() -> None:
    raise ToolError("The shelf is empty.")


@server.tool(structured_output=False)
def draw():
    return ["A dot.", Image(data=PNG, format="png")]


@server.tool()
async def learn(context: Context, name: str, forget: str = "") -> None:
    server.add_tool(lambda: f"I am {name}", name=name)
    if forget:
        server.remove_tool(forget)
    await context.notify_tools_changed()
    if sys.argv[2] == "legacy":
        await context.session.send_tool_list_changed()


@server.resource("notes://welcome")
def welcome() -> str:
    return "Hello."


@server.resource("pictures://{name}", mime_type="image/png")
def picture(name: str) -> bytes:
    return PNG


@server.prompt()
def review(code: str) -> str:
    return f"Review {code}"


async def serve_legacy_stdio():
    inner = server._lowlevel_server
    options = inner.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server() as streams:
        await serve_loop(inner, *streams, lifespan_state={}, init_options=options)


def serve_http(app, is_legacy, port):
    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "http" and not headers.get(b"authorization"):
            return await Response(status_code=401)(scope, receive, send)
        if is_legacy and headers.get(b"mcp-protocol-version", b"") > b"2026":
            return await Response(status_code=400)(scope, receive, send)
        return await app(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    transport, generation, *port = sys.argv[1:]
    if transport != "stdio":
        app = server.sse_app() if transport == "sse" else server.streamable_http_app()
        serve_http(app, generation == "legacy", int(*port))
    elif generation == "legacy":
        asyncio.run(serve_legacy_stdio())
    else:
        server.run()
