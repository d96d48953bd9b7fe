"""Keeping the app in the catalog, which is also how coordinators know that the worker is alive."""

import asyncio
import logging
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from toolrail.connection import Connection
from toolrail.errors import RequestError
from toolrail.lifetime import first
from toolrail.v1.catalog_pb2 import App
from toolrail.v1.coordinator_pb2 import PublishCatalogRequest
from toolrail_worker.pools import Pools

PUBLISH_SECONDS = 2
_SETTLING_SECONDS = 0.1

logger = logging.getLogger(__name__)


def id_prefix(pid: int) -> str:
    """A worker's id says where it runs."""
    return f"{socket.gethostname()}-{pid}-"


class Publisher:
    def __init__(
        self, connection: Connection, me: str, pools: Pools, queues: Sequence[str]
    ) -> None:
        self._connection = connection
        self._request = PublishCatalogRequest(worker=me, queues=queues)
        self._accepted = self._offered = pools.app
        self._pools = pools
        self._changed = asyncio.Event()
        self._complaint = ""
        pools.listeners.append(self._changed.set)

    async def join(self) -> str:
        """Publish for the first time, waiting for a coordinator if need be. Gives the tenant."""
        quiet_until = time.monotonic() + 5  # the two are often started together
        while True:
            try:
                return await self._publish(self._accepted)
            except RequestError as error:
                if error.status != "UNAVAILABLE":
                    raise
                if time.monotonic() > quiet_until:
                    self._complain(error)
            await asyncio.sleep(0.1)

    async def keep_publishing(self) -> RequestError:
        """Until the key is refused. Gives that refusal."""
        while True:
            await first(asyncio.sleep(0.3 if self._complaint else PUBLISH_SECONDS), self._news())
            self._offered = self._pools.app
            try:
                await self._publish(self._offered)
                self._accepted, self._complaint = self._offered, ""
            except RequestError as error:
                if error.status == "UNAUTHENTICATED":
                    return error
                self._complain(error)
                if self._accepted is not self._offered:  # one server's new list must not cost all
                    with suppress(RequestError):
                        await self._publish(self._accepted)

    async def leave(self) -> None:
        self._request.leaving = True
        with suppress(RequestError, TimeoutError):
            await asyncio.wait_for(self._publish(self._accepted), 1)

    async def _news(self) -> None:
        """Return once the app or the holdups have changed, for more than a quick fork's moment."""
        pools = self._pools
        while pools.app is self._offered and pools.holdups() == list(self._request.holdups):
            await self._changed.wait()
            self._changed.clear()
            await asyncio.sleep(_SETTLING_SECONDS)

    async def _publish(self, app: App) -> str:
        self._request.app.CopyFrom(app)
        del self._request.holdups[:]
        self._request.holdups.extend(self._pools.holdups())
        response = await self._connection.call("PublishCatalog", self._request)
        return str(response.tenant)

    def _complain(self, error: RequestError) -> None:
        if self._complaint != str(error):
            self._complaint = str(error)
            logger.warning("%s The worker will keep trying.", error)
