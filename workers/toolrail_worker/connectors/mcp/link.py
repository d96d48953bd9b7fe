"""Keeping one session open with a server, and replacing it when the server dies or hangs.

A call that is given up puts the server in doubt. New calls then wait, unsent, until it answers a
ping. If it does not, it is restarted, though not under a call that still has time to end.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import NoReturn

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolrail.errors import SetupError, ToolError
from toolrail_worker.connectors.mcp.listing import Listing, listing_of
from toolrail_worker.connectors.mcp.transports import Transport, statuses

PING_SECONDS = 3
POLL_SECONDS = 60
"""A notification only wakes the listing, since many servers send none."""
_LISTING_GAP_SECONDS = 0.5
_FIRST_DELAY, _LAST_DELAY = 0.2, 30
_MOST_PATIENCE = 8
_FORGOTTEN = "it forgot our session"
_US = types.Implementation(name="toolrail", version=version("toolrail"))


class Session:
    """One connection, from the server's start to its end."""

    client: Client

    def __init__(
        self, seconds: float, on_listing: Callable[[Listing], None], on_trust: Callable[[], None]
    ) -> None:
        self.calls = 0
        self.cause = f"it did not list its tools within {seconds:g} s"
        """Why it has ended."""
        self.has_started = False
        self._seconds = seconds
        self._on_listing, self._on_trust = on_listing, on_trust
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self._doubted, self._stale, self._closed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @property
    def takes_calls(self) -> bool:
        has_ended = self._closed.is_set() or self._scope.cancel_called
        return self.has_started and not (has_ended or self._doubted.is_set())

    def doubt(self) -> None:
        self._doubted.set()

    def end(self, cause: str) -> None:
        """By a cancel scope: only then does the SDK bound each step of closing, and finish it."""
        if not self._scope.cancel_called:
            self.cause = cause
            self._scope.cancel()

    def forget(self) -> None:
        self.end(_FORGOTTEN)

    async def proves_forgotten(self) -> bool:
        """Many servers answer an unknown session with 400, not 404. A ping tells if that is why."""
        if not self._scope.cancel_called:
            await self._answers()
        return self.cause == _FORGOTTEN

    async def run(self, transport: Transport) -> None:
        statuses.set(seen := list[int]())
        self.client = Client(
            transport.streams(self._closed.set),
            client_info=_US,
            message_handler=self._on_message,
            validate_tool_results=False,  # its validator would run the server's own patterns
            cache=None,
        )
        try:
            with self._scope:
                async with self.client, anyio.create_task_group() as tasks:
                    self._on_listing(await listing_of(self.client))
                    self._scope.deadline, self.has_started = math.inf, True
                    statuses.set([])
                    self._on_trust()
                    for work in (self._settle_doubts, self._list_again, self._listen):
                        tasks.start_soon(work)
                    await self._closed.wait()
                    self.end("its connection closed")
        except Exception as error:
            self.end(
                f"it answered HTTP {seen[-1]}" if seen and seen[-1] >= 300 else _explain(error)
            )

    async def _settle_doubts(self) -> NoReturn:
        while True:
            await self._doubted.wait()
            if await self._answers():
                self._doubted.clear()
                self._on_trust()
                continue
            if not self.calls:
                self.end("it stopped answering")
            await anyio.sleep(_FIRST_DELAY)

    async def _answers(self) -> bool:
        session, protocol = self.client.session, self.client.protocol_version
        statuses.set(seen := list[int]())
        try:
            with anyio.fail_after(PING_SECONDS):
                is_modern = protocol in MODERN_PROTOCOL_VERSIONS
                await (session.send_discover(protocol) if is_modern else session.send_ping())
        except SessionNotFoundError:
            self.forget()
        except (TimeoutError, MCPError) as error:
            if 400 in seen:
                self.forget()
            return type(error) is MCPError  # a refusal is an answer
        return True

    async def _list_again(self) -> NoReturn:
        while True:
            with anyio.move_on_after(POLL_SECONDS):
                await self._stale.wait()
            self._stale.clear()
            try:
                with anyio.fail_after(self._seconds):
                    listing = await listing_of(self.client)
            except (TimeoutError, MCPError, SetupError, ValueError):
                self.doubt()
            else:
                self._on_listing(listing)
            await anyio.sleep(_LISTING_GAP_SECONDS)

    async def _listen(self) -> None:
        """From 2026-07-28, a server tells only those who subscribe."""
        tools = self.client.server_capabilities.tools
        is_modern = self.client.protocol_version in MODERN_PROTOCOL_VERSIONS
        while is_modern and tools and tools.list_changed:
            with suppress(Exception):
                async with self.client.listen(tools_list_changed=True) as changes:
                    self._stale.set()  # it may have changed since it was listed
                    async for _ in changes:
                        self._stale.set()
            await anyio.sleep(self._seconds)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()


class Link:
    def __init__(
        self,
        transport: Transport,
        start_seconds: float,
        on_listing: Callable[[Listing], None],
        warn: Callable[[str], None],
    ) -> None:
        self._transport, self._start_seconds = transport, start_seconds
        self._on_listing, self._warn = on_listing, warn
        self._session: Session | None = None
        self._failed_starts = 0
        self._changed, self._wanted = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """It is entered once the first start has worked or failed."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep)
            await self._changed.wait()
            yield
            tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def session(self, patience: float) -> AsyncIterator[Session]:
        """For one request. A server that is down gets one start for its sake."""
        failed_starts = self._failed_starts
        with anyio.move_on_after(patience):
            while (
                not (self._session and self._session.takes_calls)
                and self._failed_starts == failed_starts
            ):
                self._wanted.set()
                await self._changed.wait()
        if not ((session := self._session) and session.takes_calls):
            raise unavailable("is not answering")
        session.calls += 1
        try:
            yield session
        except (asyncio.CancelledError, ConnectionClosedError):
            session.doubt()
            raise
        finally:
            session.calls -= 1

    async def _keep(self) -> NoReturn:
        """A start may have to download the server, so each that fails gives the next longer."""
        failures, complaint = 0, ""
        while True:
            patience, began = min(2**failures, _MOST_PATIENCE), time.monotonic()
            session = self._session = Session(
                patience * self._start_seconds, self._on_listing, self._announce
            )
            await session.run(self._transport)
            what = "has gone" if session.has_started else "did not start"
            if session.has_started or complaint != session.cause:
                words = self._transport.last_words
                self._warn(
                    f"{what}: {session.cause}"
                    + (f". Its last words were: {words}" if words else "")
                )
            complaint = session.cause
            has_lasted = session.has_started and time.monotonic() - began > _LAST_DELAY
            failures = 0 if has_lasted else min(failures + 1, 10)
            if not session.has_started:
                self._failed_starts += 1
                self._wanted.clear()
            self._announce()
            await anyio.sleep(_FIRST_DELAY)
            with anyio.move_on_after(min(_FIRST_DELAY * (2**failures - 1), _LAST_DELAY)):
                await self._wanted.wait()
            self._wanted.clear()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def unavailable(why: str) -> ToolError:
    message = f"The tool's server {why}, so the call did not run. Try later, or tell the user."
    return ToolError("unavailable", message, retryable=True)


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
