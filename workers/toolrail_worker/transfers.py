"""The worker's end of staging, which it reaches through any coordinator that answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from toolrail.connection import Connection
from toolrail.errors import RequestError
from toolrail.payloads import chunks
from toolrail.v1.coordinator_pb2 import FetchAttemptRequest, StageOutcomeRequest
from toolrail.v1.transport_pb2 import Attempt
from toolrail_worker.held import Held

T = TypeVar("T")

_AT_ONCE = 4
"""Each copies its payload, and the loop that does so also sends the heartbeats."""

logger = logging.getLogger(__name__)


class Transfers:
    """A transfer is tried until it ends, or until `Held.cancel_transfer`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def fetch(self, held: Held, then: Callable[[Held, Attempt | None], None]) -> None:
        """`then` gets the whole attempt, or None if it is no longer staged."""
        held.transfer = asyncio.create_task(self._persist(self._fetch, held, then))

    def stage(self, held: Held, then: Callable[[Held, bytes], None]) -> None:
        """`then` gets the outcome's ticket."""
        held.transfer = asyncio.create_task(self._persist(self._stage, held, then))

    async def _fetch(self, held: Held) -> Attempt | None:
        parts: list[bytes] = []

        def request() -> FetchAttemptRequest:
            parts.clear()  # a new stream starts again
            return FetchAttemptRequest(token=held.token, ticket=held.attempt.ticket)

        try:
            async for response in self._connection.stream("FetchAttempt", request):
                parts.append(response.chunk)
        except RequestError as error:
            if error.status == "NOT_FOUND":
                return None
            raise
        return Attempt.FromString(b"".join(parts))

    async def _stage(self, held: Held) -> bytes:
        assert held.outcome
        requests = [
            StageOutcomeRequest(token=held.token, chunk=chunk)
            for chunk in chunks(held.outcome.SerializeToString())
        ]
        return bytes((await self._connection.call("StageOutcome", requests)).ticket)

    async def _persist(
        self, transfer: Callable[[Held], Awaitable[T]], held: Held, then: Callable[[Held, T], None]
    ) -> None:
        for tries in count(1):
            try:
                async with self._turns:
                    result = await transfer(held)
            except RequestError as error:
                if tries == 1:
                    logger.warning(
                        "A large value of %r is held up, and will be tried again. %s",
                        held.tool.name,
                        error,
                    )
                await asyncio.sleep(min(0.1 * tries, 1))
            else:
                held.transfer = None
                then(held, result)
                return
