"""The worker's end of staging and of files, through any coordinator that answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from toolrail.connection import Connection
from toolrail.errors import RequestError
from toolrail.payloads import chunks
from toolrail.transport import LARGE_BYTES
from toolrail.v1.coordinator_pb2 import FetchAttemptRequest, StageOutcomeRequest
from toolrail.v1.file_pb2 import FetchFileRequest, StoreFileRequest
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
        """`then` gets the whole attempt, once `held` has its files, or None if any is gone."""
        held.transfer = asyncio.create_task(self._persist(self._fetch, held, then))

    def stage(self, held: Held, then: Callable[[Held, bytes], None]) -> None:
        """`then` gets the outcome's ticket, if it needs one, once its files are stored."""
        held.transfer = asyncio.create_task(self._persist(self._stage, held, then))

    async def _fetch(self, held: Held) -> Attempt | None:
        attempt, download = held.attempt, self._connection.download
        try:
            if attempt.ticket:
                request = FetchAttemptRequest(token=held.token, ticket=attempt.ticket)
                attempt = Attempt.FromString(await download("FetchAttempt", request))
            for sha256 in {each.sha256 for each in attempt.files} - held.contents.keys():
                held.contents[sha256] = await download("FetchFile", FetchFileRequest(sha256=sha256))
        except RequestError as error:
            if error.status == "NOT_FOUND":
                return None
            raise
        return attempt

    async def _stage(self, held: Held) -> bytes:
        assert held.outcome
        for sha256, data in list(held.contents.items()):
            parts = [
                StoreFileRequest(chunk=each, sha256=sha256, session_id=held.attempt.session_id)
                for each in [b"", *chunks(data)]
            ]
            await self._connection.call("StoreFile", parts)
            del held.contents[sha256]
        if held.outcome.ByteSize() <= LARGE_BYTES:
            return b""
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
