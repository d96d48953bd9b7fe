"""Requests to whichever of several coordinators answers."""

import asyncio
import copy
import os
import re
import sys
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self
from urllib.parse import quote

import grpc
from google.protobuf.message import Message

from toolrail.errors import RequestError, SetupError
from toolrail.roles import USER_METADATA
from toolrail.telemetry import live_span, request_traceparent
from toolrail.tls import Tls, why_unreachable
from toolrail.v1.coordinator_pb2 import ExecuteCallsResponse, StartRunResponse
from toolrail.v1.coordinator_pb2_grpc import CoordinatorServiceStub

DEFAULT_ADDRESS = "127.0.0.1:50051"
FIRST_CONTACT_SECONDS = 2
"""A wrong address is reported this quickly. Patience is for coordinators that once answered."""
ACCEPTED_METADATA: dict[type[Message], str] = {
    StartRunResponse: "toolrail-accepted-bin",
    ExecuteCallsResponse: "toolrail-accepted-batch-bin",
}
"""Where the response so far is, to a request that is committed and has yet to be answered."""

_TLS_SCHEME = "tls://"
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # Pings find a coordinator that is frozen, which TCP alone would wait on for ever.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 2000),  # gRPC reads this as the time allowed to connect
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]
# A server that is shutting down ends its streams with CANCELLED.
_WORTH_RETRYING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_TOO_LARGE = re.compile(r"message larger than max \((\d+) vs\. (\d+)\)")
"""gRPC's own words."""
BROKEN_WRITE = "Internal error from Core"
"""What gRPC may report in place of the true status, if the server ends a call mid-upload."""
# A worker makes these outside any trace, so each would start one of its own.
_UNTRACED = ("PublishCatalog", "FetchAttempt", "FetchFile", "StageOutcome", "StoreFile")


class Channels:
    """The ways to some coordinators. Connections with different keys may share them."""

    def __init__(self, address: str | Sequence[str] | None, tls: Tls | None = None) -> None:
        address = address or os.environ.get("TOOLRAIL_ADDRESS") or DEFAULT_ADDRESS
        addresses = address.split(",") if isinstance(address, str) else address
        self.addresses = [each.strip() for each in addresses]
        self._tls = tls or Tls.from_environment()
        self.turn = 0
        self.have_answered = False
        self._open: dict[str, tuple[grpc.aio.Channel, CoordinatorServiceStub]] = {}

    def method(self, name: str) -> Any:
        address = self.addresses[self.turn % len(self.addresses)]
        if address not in self._open:
            channel = self._connect(address)
            self._open[address] = channel, CoordinatorServiceStub(channel)
        return getattr(self._open[address][1], name)

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1][0].close()

    def why_unreachable(self, turn: int, details: str) -> str:
        address = self.addresses[turn % len(self.addresses)]
        # A coordinator that has answered before hangs up because it has stopped.
        if not self.have_answered and (cause := why_unreachable(details, self._tls_for(address))):
            return f"Cannot reach a coordinator at {address}: {cause}."
        return (
            f"Cannot reach a coordinator at {', '.join(self.addresses)}. Start one with "
            "`toolrail dev`, or give the right address in TOOLRAIL_ADDRESS or --address."
        )

    def _tls_for(self, address: str) -> Tls | None:
        if address.startswith("unix:"):
            return None
        return self._tls or (Tls() if address.startswith(_TLS_SCHEME) else None)

    def _connect(self, address: str) -> grpc.aio.Channel:
        if not (tls := self._tls_for(address)):
            return grpc.aio.insecure_channel(address, options=_CHANNEL_OPTIONS)
        named = [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
        target, options = address.removeprefix(_TLS_SCHEME), [*_CHANNEL_OPTIONS, *named]
        return grpc.aio.secure_channel(target, tls.credentials(), options)


class Connection:
    """Every method of the API is safe to repeat, so each is retried on the next address."""

    def __init__(
        self,
        address: Channels | str | Sequence[str] | None,
        api_key: str | None,
        patience: float,
        *,
        is_relay: bool = False,
    ) -> None:
        """A relay's requests belong to the one that it is serving, and add no spans."""
        self._channels = address if isinstance(address, Channels) else Channels(address)
        self._metadata = [("authorization", f"Bearer {checked_key(api_key)}")]
        self._patience = patience
        self._user = ""
        self._is_relay = is_relay

    @property
    def has_answered(self) -> bool:
        return self._channels.have_answered

    def for_user(self, user: str) -> Self:
        """It borrows our channels. A missing name must never come to mean every user."""
        if not (isinstance(user, str) and 0 < len(user) <= 256):
            raise RequestError("INVALID_ARGUMENT", "A user's name is text of 1 to 256 characters.")
        if self._user not in ("", user):
            message = "The client is for another user. Call `for_user` on the one it came from."
            raise RequestError("PERMISSION_DENIED", message)
        narrowed, name = copy.copy(self), quote(user, safe="", errors="surrogatepass")
        narrowed._user, narrowed._metadata = user, [self._metadata[0], (USER_METADATA, name)]
        return narrowed

    async def close(self) -> None:
        if not self._user:
            await self._channels.close()

    async def call(self, method: str, request: Any) -> Any:
        with self._span(method) as traceparent:
            return await self._call(method, request, traceparent)

    async def _call(self, method: str, request: Any, traceparent: str) -> Any:
        metadata, outage = self._metadata_with(traceparent), _Outage()
        while True:
            turn, began = self._channels.turn, time.monotonic()
            try:
                response = await self._channels.method(method)(request, metadata=metadata)
            except grpc.aio.AioRpcError as error:
                accepted = _accepted(error)
                self._channels.have_answered |= bool(accepted)
                await self._recover(error, turn, began, outage)
                if accepted:  # were Postgres to have lost it, a repeat would run it all again
                    return accepted
            else:
                self._channels.have_answered = True
                return response

    async def stream(
        self, method: str, request: Callable[[], Any], traceparent: str = ""
    ) -> AsyncGenerator[Any]:
        """`request` is asked again at each reconnection, so that it can say where to resume."""
        metadata, outage = self._metadata_with(traceparent), _Outage()
        while True:
            turn, began = self._channels.turn, time.monotonic()
            call = self._channels.method(method)(request(), metadata=metadata)
            try:
                async for response in call:
                    self._channels.have_answered = True
                    outage = _Outage()
                    yield response
                return
            except grpc.aio.AioRpcError as error:
                await self._recover(error, turn, began, outage)
            finally:
                call.cancel()

    async def gather(self, method: str, request: Any) -> list[Any]:
        """All the responses of a stream, which starts again if it breaks."""
        responses: list[Any] = []

        def from_the_start() -> Any:
            responses.clear()
            return request

        with self._span(method) as traceparent:
            async for response in self.stream(method, from_the_start, traceparent):
                responses.append(response)
        return responses

    async def download(self, method: str, request: Any) -> bytes:
        return b"".join(each.chunk for each in await self.gather(method, request))

    def _span(self, method: str) -> AbstractContextManager[str]:
        """If the program uses OpenTelemetry, the request is a span in its current trace."""
        if self._is_relay:
            return nullcontext(request_traceparent.get())
        if "opentelemetry.trace" not in sys.modules or method in _UNTRACED:
            return nullcontext("")
        path = f"toolrail.v1.CoordinatorService/{method}"
        return live_span(path, "CLIENT", None, {"rpc.system.name": "grpc", "rpc.method": path})

    def _metadata_with(self, traceparent: str) -> list[tuple[str, str]]:
        return [*self._metadata, ("traceparent", traceparent)] if traceparent else self._metadata

    async def _recover(
        self, error: grpc.aio.AioRpcError, turn: int, began: float, outage: "_Outage"
    ) -> None:
        """Move to the next address, or raise if trying again is no use."""
        message = error.details() or ""
        if error.code() not in _WORTH_RETRYING and error.details() != BROKEN_WRITE:
            if sizes := _TOO_LARGE.search(message):
                message = (
                    f"The request has {int(sizes[1]):,} bytes, and the limit is "
                    f"{int(sizes[2]) // 2**20} MiB. Pass an id, and let a tool fetch the rest."
                )
            raise RequestError(error.code().name, message) from None
        outage.note(began)
        if self._channels.turn == turn:
            self._channels.turn += 1
        if outage.tries % len(self._channels.addresses):
            return
        patience = self._patience
        if not self._channels.have_answered:
            patience = min(patience, FIRST_CONTACT_SECONDS)
        if time.monotonic() - outage.since >= patience:
            if not dict(tuple(error.trailing_metadata() or ())).get("toolrail-refusal"):
                message = self._channels.why_unreachable(turn, message)
            raise RequestError("UNAVAILABLE", message) from error
        await asyncio.sleep(min(0.05 * outage.tries, 0.5))


class _Outage:
    def __init__(self) -> None:
        self.since = 0.0
        self.tries = 0

    def note(self, began: float) -> None:
        # A request that stayed open for long was being served, so its failure is a new outage.
        if not self.tries or time.monotonic() - began > 15:
            self.since, self.tries = time.monotonic(), 0
        self.tries += 1


def _accepted(error: grpc.aio.AioRpcError) -> Message | None:
    metadata: dict[str, Any] = dict(tuple(error.initial_metadata() or ()))
    for response, key in ACCEPTED_METADATA.items():
        if key in metadata:
            return response.FromString(metadata[key])
    return None


def checked_key(api_key: str | None) -> str:
    key = (api_key or os.environ.get("TOOLRAIL_API_KEY", "")).strip()
    if not key:
        raise SetupError("There is no API key. Set TOOLRAIL_API_KEY.")
    if not (key.isascii() and key.isprintable()):
        raise SetupError("The API key holds characters that are not printable ASCII. Check it.")
    return key
