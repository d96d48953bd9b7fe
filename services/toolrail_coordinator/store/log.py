"""The log of a session that this coordinator owns: folded at once, committed a moment later."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from toolrail.v1 import event_pb2 as pb
from toolrail.views import RunStatus
from toolrail_coordinator.core.people import next_expiry
from toolrail_coordinator.core.state import Session

_STATUS_NAMES = {status.proto: status.value for status in RunStatus}


class LeaseLostError(Exception):
    """Another coordinator owns the session now. What we had not committed never happened."""


@dataclass(frozen=True, slots=True)
class Lease:
    tenant: str
    session_id: str
    fence: int


@dataclass(slots=True)
class Append:
    """One session's share of a commit."""

    lease: Lease
    events: Sequence[pb.Event]
    head: int
    status: str
    inbox_read: int
    release: bool
    run_id: str
    asked: int | None
    """While a call is pending, the number of the last event that asked a person."""
    wake_at: float | None
    """When a pending call expires."""

    def row(self) -> tuple[Any, ...]:
        lease, progress = self.lease, (self.head, self.status, self.inbox_read, self.release)
        return lease.session_id, lease.fence, *progress, self.run_id, self.asked, self.wake_at


class Committer(Protocol):
    def add(self, source: "Log", *, urgent: bool) -> None:
        """Commit what it gives to `take`, and then call its `accepted` or its `lose`."""


def stamp(event: pb.Event) -> pb.Event:
    now = event.time
    now.seconds, now.nanos = divmod(time.time_ns(), 10**9)
    return event


class Log:
    """`session` runs ahead of Postgres. Nothing past `committed` may be shown or acted on."""

    def __init__(
        self,
        lease: Lease,
        session: Session,
        writer: Committer,
        on_change: Callable[[], None],
        inbox_read: int = 0,
    ) -> None:
        self.lease = lease
        self.session = session
        self.opened_at = self.committed = session.head
        self.recent: list[pb.Event] = []
        """The events after `opened_at`."""
        self.inbox_read = self.inbox_posted = inbox_read
        self.released = self.lost = False
        self.observers: list[Callable[[Session, pb.Event], None]] = []
        """Each is shown every event just before it is applied."""
        self._writer = writer
        self._on_change = on_change
        self._release: asyncio.Future[bool] | None = None
        self._waiters: list[tuple[int, asyncio.Future[bool]]] = []
        self._callbacks: list[tuple[int, Callable[[], None]]] = []

    def append(self, event: pb.Event) -> None:
        if self.lost:
            raise LeaseLostError
        event.number = self.session.head + 1
        stamp(event)
        for observe in self.observers:
            observe(self.session, event)
        self.session.apply(event)
        self.recent.append(event)
        self._writer.add(self, urgent=False)

    def hurry(self) -> None:
        self._writer.add(self, urgent=True)

    async def commit(self, number: int | None = None) -> None:
        """Wait until the event with this number, or else the last one, is committed."""
        number = self.session.head if number is None else number
        if number <= self.committed:
            return
        waiter = self._new_waiter()
        self._waiters.append((number, waiter))
        if not await waiter:
            raise LeaseLostError

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call this once the event just appended is committed, and never if it is not."""
        self._callbacks.append((self.session.head, callback))

    async def release(self) -> bool:
        """Commit, and give the session up unless its inbox has something new."""
        self._release = self._new_waiter()
        if not await self._release:
            raise LeaseLostError
        return self.released

    def take(self) -> Append:
        run = self.session.run
        expiry = next_expiry(run)
        return Append(
            lease=self.lease,
            events=self.recent[self.committed - self.opened_at :],
            head=self.session.head,
            status=_STATUS_NAMES[run.status],
            inbox_read=self.inbox_read,
            release=self._release is not None,
            run_id=run.id,
            asked=self.session.last_asked if run.pending else None,
            wake_at=expiry if expiry < math.inf else None,
        )

    def accepted(self, append: Append, inbox_posted: int, released: bool) -> None:
        head = self.committed = append.head
        self.inbox_posted, self.released = inbox_posted, released
        if append.release and self._release:
            _resolve(self._release, True)
            self._release = None
        if waiters := self._waiters:
            self._waiters = [each for each in waiters if each[0] > head]
            for number, waiter in waiters:
                if number <= head:
                    _resolve(waiter, True)
        while self._callbacks and self._callbacks[0][0] <= head:
            self._callbacks.pop(0)[1]()
        self._on_change()

    def lose(self) -> None:
        self.lost = True
        for _, waiter in self._waiters:
            _resolve(waiter, False)
        if self._release:
            _resolve(self._release, False)
        self._on_change()

    def _new_waiter(self) -> asyncio.Future[bool]:
        if self.lost:
            raise LeaseLostError
        self.hurry()
        return asyncio.get_running_loop().create_future()


def _resolve(waiter: asyncio.Future[bool], committed: bool) -> None:
    if not waiter.done():
        waiter.set_result(committed)
