"""A session with a real log and a real driver, of which nothing is stored."""

import asyncio
from collections.abc import Awaitable, Callable

from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.catalog import Catalog
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.driver import Driver
from toolrail_coordinator.store.log import Lease, Log
from toolrail_coordinator.surroundings import Attempter, Letter, Model, Sessions, Surroundings


class InMemory:
    def __init__(self, tenant: str, session_id: str) -> None:
        self.session = Session(session_id)
        self.log = Log(Lease(tenant, session_id, fence=0), self.session, self, lambda: None)
        self._inbox: list[Letter] = []
        self._driver: Driver | None = None
        self._is_committing = False
        self._loop = asyncio.get_running_loop()

    async def drive(
        self,
        catalog: Catalog,
        model: Callable[[str], Awaitable[Model]],
        attempts: Attempter,
        sessions: Sessions | None = None,
    ) -> None:
        """Return when the run has ended or is waiting, with nothing in the inbox."""
        surroundings = Surroundings(lambda: catalog, model, attempts, self._read_inbox, sessions)
        while True:
            self._driver = Driver(self.log, surroundings)
            self._driver.nudge()
            await self._driver.drive()
            if not self._inbox:
                return

    def post(self, command: Event, context: str | None = "") -> None:
        self._inbox.append((command, context))
        if self._driver:
            self._driver.nudge()

    def add(self, source: Log, *, urgent: bool) -> None:
        if not self._is_committing:
            self._is_committing = True
            self._loop.call_soon_threadsafe(self._commit)  # a tool's thread may save a checkpoint

    def _commit(self) -> None:
        self._is_committing = False
        append = self.log.take()
        self.log.accepted(append, inbox_posted=0, released=append.release and not self._inbox)

    async def _read_inbox(self) -> list[Letter]:
        letters, self._inbox = self._inbox, []
        return letters
