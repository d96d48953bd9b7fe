"""What Ray Serve runs in each replica: an engine, and a relay to it."""

import os
import threading
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from toolrail.telemetry import Place, exporting, exports, live_span
from toolrail_models.engine import Engine
from toolrail_models.relay import Relay, Send
from toolrail_models.settings import Settings


class Replica:
    def __init__(self, settings: Settings, key_digest: bytes) -> None:
        self._settings, self._key_digest = settings, key_digest
        self._serving = False
        self._telemetry = ExitStack()
        self._telemetry.enter_context(exporting("models", ["traces"]))
        self._engine = Engine(settings)
        self._serving = True
        threading.Thread(target=self._exit_with_engine, daemon=True).start()

    async def __call__(self, request: Request) -> Response:
        return _Relayed(self._relay, request)

    async def check_health(self) -> None:
        await self._relay.check_health(self._settings.health_seconds)

    async def arguments(self) -> tuple[Settings, bytes]:
        return self._settings, self._key_digest

    def __del__(self) -> None:
        """Serve calls this once the replica has drained, before it gives the GPUs to another."""
        if self._serving:
            self._serving = False
            self._engine.stop()
            self._telemetry.close()

    @cached_property
    def _relay(self) -> Relay:
        """Made on first use, in the event loop that serves requests."""
        engine, coalesce_seconds = self._engine, self._settings.coalesce_ms / 1000
        return Relay(engine.port, engine.key, self._key_digest, coalesce_seconds)

    def _exit_with_engine(self) -> None:
        """Serve routes around a dead replica at once, but a sick one only after three checks."""
        self._engine.ended.wait()
        if self._serving:
            os._exit(1)


class _Relayed(Response):  # type: ignore[misc, unused-ignore]
    """The engine's connection opens and closes within one call, so no cancel can leak it."""

    def __init__(self, relay: Relay, request: Request) -> None:
        super().__init__()
        self._relay, self._request = relay, request

    async def __call__(self, scope: Any, receive: object, send: Send) -> None:
        request, headers = self._request, dict(self._request.headers)
        with ExitStack() as stack:
            if exports("traces") and (parent := Place.parse(headers.get("traceparent", ""))):
                headers["traceparent"] = stack.enter_context(
                    live_span("replica", "SERVER", parent, {})
                )
            await self._relay.answer(request.method, scope["path"], headers, request.body, send)
