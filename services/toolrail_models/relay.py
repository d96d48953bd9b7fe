"""The endpoint: checks the key, and passes bytes between a client and the engine."""

import asyncio
import hmac
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import aiohttp

from toolrail_models.settings import digest

Send = Callable[[dict[str, Any]], Awaitable[None]]
"""ASGI's `send`."""

# SGLang's other routes load weights and flush caches, which a client's key must not allow.
_ROUTES = {("GET", "/v1/models"), ("POST", "/v1/chat/completions")}
_REQUEST_HEADERS = ("content-type", "traceparent", "tracestate")
_RESPONSE_HEADERS = (b"content-type", b"retry-after")
_PROMPT_READS = 2
"""These go on at once. SGLang sends the role, and then the first token."""


class Relay:
    def __init__(
        self, port: int, engine_key: str, key_digest: bytes, coalesce_seconds: float
    ) -> None:
        self._key_digest = key_digest
        self._coalesce_seconds = coalesce_seconds
        self._http = aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {engine_key}"},
            # SGLang closes a connection after 5 idle seconds, which a request could race with.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**20,
        )

    async def check_health(self, seconds: float) -> None:
        """Raise unless the engine can make a token."""
        timeout = aiohttp.ClientTimeout(total=seconds)
        async with self._http.get("/health", timeout=timeout, raise_for_status=True):
            pass

    async def answer(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        read_body: Callable[[], Awaitable[bytes]],
        send: Send,
    ) -> None:
        """Cancelling this closes the engine's connection, which aborts its generation."""
        if not self._has_key(headers.get("authorization", "")):
            await _refuse(send, 401, "Send the key as `Authorization: Bearer KEY`.")
        elif (method, path) not in _ROUTES:
            await _refuse(send, 404, "Use GET /v1/models or POST /v1/chat/completions.")
        else:
            passed = {name: headers[name] for name in _REQUEST_HEADERS if name in headers}
            body = await read_body()
            try:
                response = await self._http.request(method, path, headers=passed, data=body or None)
            except aiohttp.ClientError:
                await _refuse(send, 503, "The replica's engine did not answer. Try again.")
            else:
                async with response:
                    await self._pass_on(response, send)

    def _has_key(self, authorization: str) -> bool:
        scheme, _, key = authorization.partition(" ")
        matches = hmac.compare_digest(digest(key.strip().encode()), self._key_digest)
        return matches and scheme.lower() == "bearer"

    async def _pass_on(self, response: aiohttp.ClientResponse, send: Send) -> None:
        headers = [each for each in response.raw_headers if each[0].lower() in _RESPONSE_HEADERS]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        content, reads, more = response.content, 0, True
        while more:
            if reads >= _PROMPT_READS and self._coalesce_seconds:
                await self._gather(content)
            data = await content.readany()
            reads, more = reads + 1, not content.at_eof()
            await send({"type": "http.response.body", "body": data, "more_body": more})

    async def _gather(self, content: aiohttp.StreamReader) -> None:
        """Let chunks pile up: Serve's cost is for each message, whatever its size.

        Every stream waits for the same tick, so that Ray's threads wake once for them all.
        """
        tick = self._coalesce_seconds - time.monotonic() % self._coalesce_seconds
        if tick < self._coalesce_seconds / 20:  # a timer may fire just before its tick
            tick += self._coalesce_seconds
        with suppress(TimeoutError):
            async with asyncio.timeout(tick):
                await content.wait_eof()


async def _refuse(send: Send, status: int, message: str) -> None:
    headers = [(b"content-type", b"application/json")]
    body = json.dumps({"error": {"message": message, "code": status}}).encode()
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
