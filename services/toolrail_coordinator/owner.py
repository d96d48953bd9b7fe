"""The sessions that this coordinator owns: taking them, driving them, and letting them go."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from toolrail.logs import log_about
from toolrail.mailbox import Mailbox
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.transport_pb2 import Progress, Report
from toolrail_coordinator.admission import Admission
from toolrail_coordinator.attempts import Attempts
from toolrail_coordinator.core.children import lost_report
from toolrail_coordinator.core.state import DamagedLogError, Session, fold
from toolrail_coordinator.core.versions import NewerFormatError
from toolrail_coordinator.driver import Driver
from toolrail_coordinator.observing import spans
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.rationed import model_for
from toolrail_coordinator.store import copies
from toolrail_coordinator.store.copies import Batch
from toolrail_coordinator.store.database import Row, StoreError
from toolrail_coordinator.store.folds import Folds
from toolrail_coordinator.store.inbox import read_inbox
from toolrail_coordinator.store.leases import LEASE_SECONDS, NOBODY, Leases, Start
from toolrail_coordinator.store.log import Lease, LeaseLostError, Log
from toolrail_coordinator.store.reading import Reader
from toolrail_coordinator.surroundings import Letter, Surroundings

TICK_SECONDS = 0.5
_SETTLING_TICKS = 3
"""After an outage every lease has run out. The others get this long to renew theirs."""
_TAKEOVERS_PER_TICK = 1000

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Held:
    lease: Lease
    task: asyncio.Task[None]
    driver: Driver | None = None
    """None while its log is being read."""


class Owner:
    def __init__(
        self,
        coordinator: str,
        parts: Parts,
        leases: Leases,
        upkeep_leases: Leases,
        mailbox: Mailbox,
        admission: Admission,
    ) -> None:
        """`upkeep_leases` has connections of its own, so a flood of requests cannot starve it."""
        self.admission = admission
        self.is_draining = False
        self.folds = Folds(Reader(parts.database))
        self._me = coordinator
        self._parts = parts
        self._leases = leases
        self._upkeep_leases = upkeep_leases
        self._mailbox = mailbox
        self._held: dict[str, _Held] = {}
        self._late: dict[bytes, asyncio.Task[None]] = {}

    def driver(self, session_id: str) -> Driver | None:
        held = self._held.get(session_id)
        return held.driver if held and held.driver and not held.driver.log.lost else None

    async def start(self, start: Start, context: str | None) -> bool:
        """Commit the run's first event and drive it, unless it is a repeat or cannot start."""
        if not (lease := await self._leases.start(start)):
            return False
        driver = None
        if start.is_new:
            log = self._open_log(lease, fold(lease.session_id, [start.event]))
            driver = self._new_driver(log, context)
        self._take(lease, driver)
        return True

    async def start_child(self, tenant: str, first: pb.Event, context: str | None) -> None:
        child = first.run_started.run_id
        start = Start(
            tenant=tenant,
            session_id=child,
            is_new=True,
            event=first,
            request_id=child,
            digest=b"",
            sealed_context=self._parts.sealer.seal(child, context),
        )
        await _persist(partial(self.start, start, context))

    async def tell(self, tenant: str, session_id: str, command: pb.Event) -> None:
        await _persist(partial(self.post, tenant, session_id, command))

    async def follow(self, session_id: str, then: Callable[[pb.CallProgress], None]) -> None:
        signals, known = self._parts.signals, list[pb.CallProgress]()
        with signals.listen(session_id, drafts=True) as changed:
            while True:
                driver, relayed = self.driver(session_id), signals.audiences[session_id].standing
                latest = driver.progress() if driver else list(relayed.calls)
                for each in latest:
                    if each not in known:
                        then(each)
                known = latest
                await changed.wait()
                changed.clear()

    async def start_copy(self, batch: Batch) -> None:
        """Commit a fork and drive it, unless it is a repeat."""
        if await copies.insert(self._parts.database, batch, self._me):
            self._take(Lease(batch.tenant, batch.copies[0].session.id, fence=1))

    async def post(self, tenant: str, session_id: str, command: pb.Event) -> int:
        """Commit a command to a session's inbox, wake its owner, and return its place there."""
        return self._wake(tenant, session_id, await self._leases.post(tenant, session_id, command))

    async def join(self, start: Start, command: pb.Event) -> int:
        """`post` for input. The place is 0 if the start is a repeat."""
        return self._wake(start.tenant, start.session_id, await self._leases.join(start, command))

    def _wake(self, tenant: str, session_id: str, posted: Row | None) -> int:
        if not posted:
            return 0
        if posted.owner == self._me:
            self._take(Lease(tenant, session_id, posted.fence))
            self.nudge(session_id)
        elif posted.owner != NOBODY:
            nudge = Report(sender=self._me, nudges=[session_id])
            self._mailbox.send(posted.owner, nudge.SerializeToString())
        return int(posted.inbox_posted)

    def nudge(self, session_id: str) -> None:
        if driver := self.driver(session_id):
            driver.nudge()

    def log_late_outcome(self, tenant: str, news: Progress, then: Callable[[], None]) -> None:
        async def post() -> None:
            late = pb.OutcomeArrivedLate(call=news.call, token=news.token, outcome=news.outcome)
            with suppress(StoreError):  # the worker will tell us again
                await self.post(tenant, news.session_id, pb.Event(outcome_arrived_late=late))
                self._parts.locks.release(news.token)
                then()
            del self._late[news.token]

        if news.token not in self._late:
            self._late[news.token] = asyncio.create_task(post())

    async def run(self) -> NoReturn:
        """Renew the lease, and take over from coordinators that have not renewed theirs."""
        steady_ticks = 0
        while True:
            began = time.monotonic()
            await asyncio.sleep(TICK_SECONDS)
            try:
                await self.renew()
                steady_ticks = steady_ticks + 1 if time.monotonic() - began < 2 else 0
                if steady_ticks >= _SETTLING_TICKS and not self.is_draining:
                    await self._take_over()
            except StoreError:
                steady_ticks = 0

    async def drain(self) -> None:
        """Take no more sessions, and return when the last one rests."""
        self.is_draining = True
        while self._held:
            await asyncio.wait([held.task for held in self._held.values()])

    async def hand_over(self) -> None:
        """Stop driving, commit what there is, and let the others have the sessions at once."""
        self.is_draining = True
        for task in self._late.values():
            task.cancel()
        held = list(self._held.values())
        for each in held:
            each.task.cancel()
        await asyncio.gather(*(each.task for each in held), return_exceptions=True)
        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(3):
                commits = [each.driver.log.commit() for each in held if each.driver]
                await asyncio.gather(*commits, return_exceptions=True)
                self._parts.dispatcher.flush()
                await self._upkeep_leases.resign()

    async def renew(self) -> None:
        began = time.monotonic()
        leases = [held.lease for held in self._held.values()]
        for session_id, fence, is_lost in await self._upkeep_leases.renew(leases):
            held = self._held.get(session_id)
            if held and held.lease.fence == fence:
                if is_lost:
                    self._let_go(held)
                else:
                    self.nudge(session_id)
        self._parts.dispatcher.leased_until = began + LEASE_SECONDS

    async def _take_over(self) -> None:
        room = min(2 * self.admission.capacity - len(self._held), _TAKEOVERS_PER_TICK)
        # With no room we still take children: the parents that fill it may be waiting for them.
        limit = room if room > 0 else _TAKEOVERS_PER_TICK
        if leases := await self._upkeep_leases.take_over(
            self._held, limit, only_children=room <= 0
        ):
            logger.info("Taking over %d session(s).", len(leases))
            for lease in leases:
                self._take(lease)

    def _take(self, lease: Lease, driver: Driver | None = None) -> None:
        if former := self._held.get(lease.session_id):
            if former.lease.fence >= lease.fence:
                return
            self._let_go(former)
        held = _Held(lease, asyncio.create_task(self._drive(lease, driver)), driver)
        self._held[lease.session_id] = held
        self.admission.enter(lease.tenant)
        held.task.add_done_callback(lambda _: self._forget(held))

    def _let_go(self, held: _Held) -> None:
        held.task.cancel()
        if held.driver:
            held.driver.log.lose()
            held.driver.attempts.disown()  # now: the task takes a few turns to unwind

    def _forget(self, held: _Held) -> None:
        self.admission.leave(held.lease.tenant)
        if self._held.get(held.lease.session_id) is held:
            del self._held[held.lease.session_id]
        self._parts.signals.notify(held.lease.session_id)

    async def _drive(self, lease: Lease, driver: Driver | None) -> None:
        """A session that this leaves owned and undriven is taken over again in a moment."""
        try:
            if driver := driver or await self._resume(lease):
                self._held[lease.session_id].driver = driver
                log_about(lease.session_id, driver.log.session.run.traceparent)
                await driver.drive()
                if driver.log.committed == driver.log.session.head:
                    self.folds.put_to_rest(lease.tenant, driver.log.session)
        except* (LeaseLostError, StoreError):
            pass
        except* NewerFormatError as errors:
            await self._pass_on(lease, errors.exceptions[0])
        except* Exception:
            logger.exception("The driver of session %s failed.", lease.session_id)

    async def _pass_on(self, lease: Lease, error: Exception) -> None:
        assert isinstance(error, NewerFormatError)
        logger.warning("Session %s is left to another coordinator. %s", lease.session_id, error)
        with suppress(StoreError):
            await self._leases.pass_on(lease, error.format)

    async def _resume(self, lease: Lease) -> Driver | None:
        row = await Reader(self._parts.database).session(lease.tenant, lease.session_id)
        if row is None or (row.owner, row.fence) != (self._me, lease.fence):
            return None
        try:
            session = await self.folds.take(lease.tenant, lease.session_id, row.head)
        except DamagedLogError as error:
            logger.error("Session %s cannot go on. %s", lease.session_id, error)
            if row.parent:
                await self.post(lease.tenant, row.parent, lost_report(row.id, row.head))
            await self._leases.abandon(lease)
            return None
        log = self._open_log(lease, session, row.inbox_read)
        driver = self._new_driver(log, self._parts.sealer.open(lease.session_id, row.context))
        if (
            self._parts.is_tracing
            and (session.run.step_began or len(session.run.replies) > session.run.copied_steps)
            and not session.run.has_ended
        ):
            spans.emit_resume(session, self._me)
        driver.nudge()
        self._parts.signals.notify(lease.session_id)
        return driver

    def _new_driver(self, log: Log, context: str | None) -> Driver:
        parts, session_id = self._parts, log.session.id

        async def unread() -> list[Letter]:
            letters = await read_inbox(parts.database, log)
            return [(command, parts.sealer.open(session_id, sealed)) for command, sealed in letters]

        surroundings = Surroundings(
            catalog=partial(parts.catalogs.of, log.lease.tenant),
            model=partial(model_for, parts, log.lease.tenant),
            attempts=Attempts(parts, log, context),
            read_inbox=unread,
            sessions=self,
            on_transient=partial(parts.signals.notify, session_id, draft_only=True),
        )
        return Driver(log, surroundings)

    def _open_log(self, lease: Lease, session: Session, inbox_read: int = 0) -> Log:
        on_change = partial(self._parts.signals.notify, lease.session_id)
        log = Log(lease, session, self._parts.writer, on_change, inbox_read)
        if self._parts.is_tracing:
            log.observers.append(spans.emit_ended)
        if self._parts.metrics:
            log.observers.append(partial(self._parts.metrics.count, lease.tenant))
        return log


async def _persist(work: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await asyncio.shield(work())  # what it commits must be driven
            return
        except StoreError:
            await asyncio.sleep(0.2)
