"""A gateway, put together from its settings."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route

from toolrail.connection import Channels
from toolrail.lifetime import Shutdown
from toolrail.telemetry import exporting
from toolrail_gateway.console.routes import console
from toolrail_gateway.guarding import Guard
from toolrail_gateway.mcp.http import McpEndpoint
from toolrail_gateway.openai.routes import openai_api
from toolrail_gateway.settings import Settings
from toolrail_gateway.tracing import Traced

_DRAIN_SECONDS = 10

logger = logging.getLogger(__name__)


async def serve(settings: Settings, listener: socket.socket) -> None:
    shutdown = Shutdown(_DRAIN_SECONDS)
    if not settings.secret:
        logger.warning("TOOLRAIL_GATEWAY_SECRET is not set, so logins end when this process does.")
    with exporting("gateway", ["traces"]):
        logger.info("The gateway is listening on %s, port %s.", *listener.getsockname()[:2])
        serving = asyncio.ensure_future(serve_until(shutdown.asked, settings, listener))
        serving.add_done_callback(lambda _: shutdown.asked.set())
        await shutdown.asked.wait()
        await shutdown.drain(serving)


async def serve_until(stopping: asyncio.Event, settings: Settings, listener: socket.socket) -> None:
    channels = Channels(settings.address)
    mcp = McpEndpoint(channels)
    app, tls = Starlette(routes=routes(settings, channels, mcp, stopping)), settings.tls
    is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    hosts = settings.allowed_hosts if is_local or settings.allowed_hosts else None
    server = _Server(
        uvicorn.Config(
            Guard(app, hosts),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ssl_context_factory=(lambda *_: tls.context()) if tls else None,
        ),
        stopping,
    )
    try:
        async with mcp.running():
            await server.serve([listener])
    finally:
        await channels.close()


def routes(
    settings: Settings, channels: Channels, mcp: McpEndpoint, stopping: asyncio.Event
) -> list[BaseRoute]:
    # An MCP call starts a trace of its own, or names one in its `_meta`.
    traced = [Middleware(Traced, "/mcp", starts_work=False)]
    return [
        Route("/healthz", _health),
        Route("/mcp", mcp, methods=["POST", "DELETE"], middleware=traced),
        Route("/mcp", _no_stream),
        Mount("/v1", openai_api(channels)),
        Mount("/", console(settings, channels, stopping)),
    ]


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stopping: asyncio.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    async def main_loop(self) -> None:
        """Uvicorn's own wakes ten times a second, to see whether it should stop."""
        while not self._stopping.is_set():
            await self.on_tick(0)  # sets the Date header
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are `Shutdown`'s."""
        yield


async def _no_stream(_: Request) -> Response:
    """An MCP server that says nothing unasked answers a GET so."""
    return PlainTextResponse("Give this URL to an MCP client.", 405, {"allow": "POST, DELETE"})


async def _health(_: Request) -> Response:
    """It holds without a coordinator, so that people are told of an outage on a page."""
    return PlainTextResponse("ok")
