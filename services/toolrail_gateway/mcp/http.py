"""MCP over streamable HTTP. The URL's query says which tools, and for whom."""

from contextlib import AbstractAsyncContextManager
from dataclasses import replace

import mcp_types as mcp
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from toolrail.connection import Channels
from toolrail.errors import RequestError
from toolrail.requesting import invalid
from toolrail.roles import may_call
from toolrail_gateway.bearers import MAX_BODY_BYTES, bearer, challenge
from toolrail_gateway.callers import http_status
from toolrail_gateway.mcp.calling import Peer, read_context
from toolrail_gateway.mcp.server import mcp_server

_OPTIONS = ("agent", "tools", "user", "conversation")


class McpEndpoint:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        server = mcp_server(lambda context: context.request.scope["peer"])  # type: ignore[union-attr]
        self._sessions = StreamableHTTPSessionManager(server, max_request_body_size=MAX_BODY_BYTES)

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._sessions.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            peer = self._peer(request)
            key = await peer.caller.get_own_key()
            if not may_call(key.roles, "ListTools"):
                message = "MCP takes a key with the role run, or read to list the tools."
                raise RequestError("PERMISSION_DENIED", message)
            scope["peer"] = replace(peer, owner=key.tenant if peer.user else key.id, key=key.id)
            # The SDK lets a 2025 session be used only by the user that opened it.
            scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=key.id, scopes=[]))
        except RequestError as error:
            status, fault = http_status(error), {"code": mcp.INVALID_REQUEST, "message": str(error)}
            body = {"jsonrpc": "2.0", "id": None, "error": fault}
            await JSONResponse(body, status, challenge(status))(scope, receive, send)
        else:
            await self._sessions.handle_request(scope, receive, send)

    def _peer(self, request: Request) -> Peer:
        caller, query = bearer(self._channels, request.headers), request.query_params
        if strange := [name for name in query if name not in _OPTIONS]:
            raise invalid(f"The URL has {strange[0][:100]!r}. It takes {', '.join(_OPTIONS)}.")
        if empty := [name for name in query if not query[name].strip(", ")]:
            raise invalid(f"The URL's {empty[0]!r} is empty. Give it a value, or leave it out.")
        connection = request.headers.get(MCP_SESSION_ID_HEADER)
        return Peer(
            caller,
            agent=query.get("agent", ""),
            tools=" ".join(query.getlist("tools")).replace(",", " ").split(),
            user=query.get("user", ""),
            context=read_context(
                "The header Toolrail-Context", request.headers.get("toolrail-context")
            ),
            conversation=query.get("conversation") or (f"mcp {connection}" if connection else ""),
        )
