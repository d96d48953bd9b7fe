"""What holds for every request and response, whatever is mounted."""

import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # with "no-referrer", a browser's Origin is "null"
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    """With `hosts` None, any name may lead here."""

    def __init__(self, app: ASGIApp, hosts: Sequence[str] | None) -> None:
        self._app, self._hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if not self._allows(Headers(scope=scope).get("host", "")):
            app = PlainTextResponse(
                "The gateway does not answer to that host name. Add it to TOOLRAIL_ALLOWED_HOSTS.",
                status_code=421,
            )
        await app(scope, receive, send_with_headers)

    def _allows(self, host: str) -> bool:
        """A page of another site can point its own name at us, but not an address or localhost."""
        if self._hosts is None:
            return True
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in ("localhost", *self._hosts) or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
