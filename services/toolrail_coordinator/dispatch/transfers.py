"""The coordinator's end of staging: large attempts go in, and large outcomes come out."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count

from toolrail.payloads import chunks
from toolrail.v1.transport_pb2 import Attempt, Progress
from toolrail_coordinator.dispatch.flight import Flight
from toolrail_coordinator.store.database import StoreError
from toolrail_coordinator.store.staging import NotStagedError, Staging

_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.2, 5
_AT_ONCE = 4
"""Requests share these connections to Postgres, and must find some free."""


class Transfers:
    """An attempt has one transfer at a time, which is tried until it ends or is cancelled."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._tasks: dict[bytes, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def is_under_way(self, token: bytes) -> bool:
        return token in self._tasks

    def stage(self, flight: Flight, then: Callable[[Flight], None]) -> None:
        """Give the flight its stub, and call `then` if it still wants a worker."""
        self._begin(flight.token, partial(self._stage, flight, then))

    def collect(
        self, tenant: str, news: Progress, then: Callable[[], None], if_gone: Callable[[], None]
    ) -> None:
        """Put in `news` the outcome that its ticket stands for."""
        self._begin(news.token, partial(self._collect, tenant, news, then, if_gone))

    def cancel(self, token: bytes) -> None:
        if task := self._tasks.pop(token, None):
            task.cancel()

    def discard(self, tenant: str, token: bytes) -> None:
        self._staging.discard(tenant, token)

    def close(self) -> None:
        for token in list(self._tasks):
            self.cancel(token)

    async def _stage(self, flight: Flight, then: Callable[[Flight], None]) -> None:
        ticket = b""
        for chunk in chunks(flight.attempt.SerializeToString()):
            ticket = await self._staging.add(flight.tenant, flight.token, ticket, chunk)
        flight.stub = Attempt(token=flight.token, fence=flight.attempt.fence, ticket=ticket)
        if not (flight.outcome or flight.worker):
            then(flight)

    async def _collect(
        self, tenant: str, news: Progress, then: Callable[[], None], if_gone: Callable[[], None]
    ) -> None:
        try:
            parts = [chunk async for chunk in self._staging.read(tenant, news.token, news.ticket)]
        except NotStagedError:
            if_gone()
        else:
            news.outcome.ParseFromString(b"".join(parts))
            then()

    def _begin(self, token: bytes, transfer: Callable[[], Awaitable[None]]) -> None:
        if token not in self._tasks:
            self._tasks[token] = asyncio.create_task(self._persist(token, transfer))

    async def _persist(self, token: bytes, transfer: Callable[[], Awaitable[None]]) -> None:
        try:
            for failures in count(1):
                try:
                    async with self._turns:
                        return await transfer()
                except StoreError:
                    await asyncio.sleep(min(_RETRY_SECONDS * failures, _LONGEST_RETRY_SECONDS))
        finally:
            if self._tasks.get(token) is asyncio.current_task():
                del self._tasks[token]
