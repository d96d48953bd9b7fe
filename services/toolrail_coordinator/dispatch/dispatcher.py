"""The coordinator's half of the conversation with workers.

Workers report each attempt that they hold at every beat, until told to forget it. So a lost
message is made good a beat later, and a worker that says nothing for long enough is lost.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NoReturn

from toolrail.lifetime import background
from toolrail.mailbox import Mailbox
from toolrail.transport import BEAT_SECONDS
from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import transport_pb2 as wire
from toolrail.v1.catalog_pb2 import HOLDUP_KIND_OPENING, HOLDUP_KIND_TOO_LARGE
from toolrail_coordinator.dispatch.flight import Flight
from toolrail_coordinator.dispatch.queues import Queues
from toolrail_coordinator.dispatch.transfers import Transfers
from toolrail_coordinator.store.catalogs import Catalogs
from toolrail_coordinator.store.staging import Staging

SILENT_BEATS = 8
_ADOPTION_BEATS = 4
_UNHEARD_BEATS = 2
_OPENING_WAITS = 15
"""An attempt waits this many times as long for resources to open as it does for a worker."""
_DISOWNED_SECONDS = 60
_ACKNOWLEDGE_SECONDS = 0.05

LateOutcome = Callable[[str, wire.Progress, Callable[[], None]], None]
"""Gets the tenant, the news, and what to call once that is committed."""


class Dispatcher:
    def __init__(
        self,
        mailbox: Mailbox,
        coordinator: str,
        catalogs: Catalogs,
        staging: Staging,
        worker_wait: float,
    ) -> None:
        self.leased_until = 0.0
        """Past this monotonic time our sessions may have new owners, so not even a read starts."""
        self._mailbox = mailbox
        self._me = coordinator
        self._catalogs = catalogs
        self._worker_wait = worker_wait
        self._queues = Queues(mailbox, coordinator, self._has_lease)
        self._transfers = Transfers(staging)
        self._flights: dict[bytes, Flight] = {}
        self._tools_sent: set[tuple[str, str]] = set()
        self._disowned: dict[bytes, float] = {}
        self._orders: dict[str, wire.Orders] = {}
        self._flush_due: float | None = None

    async def run(self) -> None:
        with closing(self._transfers):
            async with background(self._queues.send_for_ever(), self._queues.sweep_for_ever()):
                await self._beat_for_ever()

    def send(self, flight: Flight) -> None:
        self._flights[flight.token] = flight
        self._tools_sent.add((flight.tenant, flight.tool.name))
        self._enqueue(flight)

    def adopt(self, flight: Flight, grant: pb.AttemptGranted | None) -> None:
        """Follow an attempt that a former owner sent."""
        self._flights[flight.token] = flight
        self._disowned.pop(flight.token, None)
        flight.is_adopted, flight.uses_staging = True, flight.is_large
        if grant:
            flight.worker, flight.nonce, flight.may_have_started = grant.worker, grant.nonce, True
            # If its go-ahead never arrived, this one is too old to use, and it comes back unrun.
            flight.go_ahead = wire.GoAhead(token=flight.token, nonce=grant.nonce)
        self._claim(flight)

    def go_ahead(self, flight: Flight, go_ahead: wire.GoAhead) -> None:
        flight.ask, flight.go_ahead, flight.may_have_started = None, go_ahead, True
        self._orders_for(flight.worker).go.append(go_ahead)

    def acknowledge(self, flight: Flight, checkpoint: wire.Checkpoint) -> None:
        """The checkpoint is committed."""
        if flight.checkpoint is checkpoint:
            flight.checkpoint = None
        self._orders_for(flight.worker).saved.add(token=flight.token, serial=checkpoint.serial)

    def stop(self, flight: Flight) -> None:
        flight.is_stopping = True
        if flight.worker:
            self._orders_for(flight.worker).stop.append(flight.token)
        elif flight.is_adopted and flight.tool.hook_seconds:
            return  # its worker may yet answer, with the checkpoint that the hook needs
        elif _may_be_running_unheard(flight):
            return  # its worker's first report, or a later beat, brings us back here
        elif not flight.outcome:  # a worker that turns up with it later is told to forget it
            flight.give_up(pb.ENDING_STOPPED, "it was cancelled")

    def close(self, flight: Flight) -> None:
        """Its outcome is committed, or nobody wants it."""
        self._drop(flight)
        if flight.uses_staging:
            self._transfers.discard(flight.tenant, flight.token)
        is_lost = flight.outcome and flight.outcome.ending == pb.ENDING_LOST
        if flight.worker and not is_lost:  # a lost worker may yet say what happened
            delay = _ACKNOWLEDGE_SECONDS if flight.outcome else 0
            self._orders_for(flight.worker, delay).forget.append(flight.token)

    def disown(self, flight: Flight) -> None:
        """Leave it to the session's next owner, by giving no orders about it for a while."""
        self._drop(flight)
        self._disowned[flight.token] = time.monotonic() + _DISOWNED_SECONDS

    def queue_depths(self) -> Counter[tuple[str, str]]:
        """By tenant and tool, how many of our attempts have yet to start. Any thread may ask."""
        depths = Counter(dict.fromkeys(list(self._tools_sent), 0))
        flights = list(self._flights.values())
        depths.update(
            (f.tenant, f.tool.name) for f in flights if not (f.may_have_started or f.outcome)
        )
        return depths

    def flush(self) -> None:
        orders, self._orders, self._flush_due = self._orders, {}, None
        for worker, message in orders.items():
            self._mailbox.send(worker, message.SerializeToString())

    def receive(self, report: wire.Report, on_late_outcome: LateOutcome) -> None:
        tenant, worker = report.tenant, report.sender
        for news in report.progress:
            self._route(tenant, worker, news, on_late_outcome)

    def _enqueue(self, flight: Flight) -> None:
        if flight.is_large:
            flight.uses_staging = True
            self._transfers.stage(flight, then=self._queues.put)
        else:
            self._queues.put(flight)

    def _route(
        self, tenant: str, worker: str, news: wire.Progress, on_late_outcome: LateOutcome
    ) -> None:
        flight = self._flights.get(news.token)
        if flight and flight.tenant == tenant:
            self._hear(flight, worker, news)
        elif flight:  # another tenant's, whose locks a late outcome would release
            self._orders_for(worker).forget.append(news.token)
        elif news.token not in self._disowned:
            self._hear_of_closed(tenant, worker, news, on_late_outcome)

    def _has_lease(self) -> bool:
        return time.monotonic() < self.leased_until

    def _hear(self, flight: Flight, worker: str, news: wire.Progress) -> None:
        if flight.outcome:
            return
        if not flight.worker:
            flight.worker, flight.nonce, flight.is_queued = worker, news.nonce, False
        elif (flight.worker, flight.nonce) != (worker, news.nonce):
            self._orders_for(worker).forget.append(news.token)
            return
        flight.silent_beats, flight.is_adopted = 0, False
        flight.note(news)
        if news.HasField("outcome"):
            flight.end(news.outcome)
        elif news.ticket or news.phase == wire.PHASE_STAGING:
            self._hear_of_large_outcome(flight, news)
        elif news.phase == wire.PHASE_ENDED:
            self._orders_for(worker).resend.append(news.token)
        elif flight.is_stopping:
            self._orders_for(worker).stop.append(news.token)
        elif news.phase == wire.PHASE_RUNNING:
            flight.may_have_started = True
        elif news.phase == wire.PHASE_ASKING and self._has_lease():
            ask = wire.GoAhead(token=news.token, nonce=news.nonce, asked_at=news.asked_at)
            if flight.go_ahead or not flight.is_gated:
                self.go_ahead(flight, flight.go_ahead or ask)
            elif not flight.may_have_started:
                flight.ask = ask
                flight.changed.set()

    def _hear_of_large_outcome(self, flight: Flight, news: wire.Progress) -> None:
        if not flight.is_staging_outcome:  # it gets as long again as the tool had
            flight.running_beats = 0
        flight.uses_staging = flight.may_have_started = flight.is_staging_outcome = True
        worker = flight.worker
        if news.ticket:
            self._collect(flight.tenant, worker, news, partial(self._hear, flight, worker, news))
        elif flight.is_stopping:
            self._orders_for(worker).stop.append(news.token)

    def _collect(
        self, tenant: str, worker: str, news: wire.Progress, then: Callable[[], None]
    ) -> None:
        def ask_again() -> None:
            self._orders_for(worker).restage.append(news.token)

        self._transfers.collect(tenant, news, then, if_gone=ask_again)

    def _hear_of_closed(
        self, tenant: str, worker: str, news: wire.Progress, on_late_outcome: LateOutcome
    ) -> None:
        def forget() -> None:
            self._orders_for(worker).forget.append(news.token)
            if news.ticket:
                self._transfers.discard(tenant, news.token)

        if not news.session_id:
            forget()
        elif news.HasField("outcome"):
            on_late_outcome(tenant, news, forget)
        elif news.ticket:
            hear_again = partial(self._route, tenant, worker, news, on_late_outcome)
            self._collect(tenant, worker, news, hear_again)
        elif news.phase == wire.PHASE_ENDED:
            self._orders_for(worker).resend.append(news.token)
        else:
            self._orders_for(worker).stop.append(news.token)

    async def _beat_for_ever(self) -> NoReturn:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            connected = self._mailbox.connected
            for flight in self._flights.values():
                # A transfer of ours is no worker's delay, and outlasts the death of one.
                if not (flight.outcome or self._transfers.is_under_way(flight.token)):
                    flight.silent_beats = flight.silent_beats + 1 if connected else 0
                    self._beat(flight)
            now = time.monotonic()
            self._disowned = {token: due for token, due in self._disowned.items() if due > now}

    def _beat(self, flight: Flight) -> None:
        if flight.is_adopted:
            self._claim(flight)
        if flight.may_have_started:
            flight.running_beats += 1
            overdue = flight.running_beats * BEAT_SECONDS - flight.attempt.timeout_seconds
            if flight.silent_beats > SILENT_BEATS or overdue > 60:
                flight.give_up(pb.ENDING_LOST, "its worker stopped answering")
            return

        patience = SILENT_BEATS if flight.worker else _ADOPTION_BEATS
        if cause := self._wait_a_beat(flight):
            flight.give_up(pb.ENDING_UNAVAILABLE, cause)
        elif flight.is_queued and flight.is_stopping:
            self.stop(flight)
        elif not flight.is_queued and flight.silent_beats > patience:
            flight.worker, flight.nonce, flight.ask = "", b"", None
            if flight.is_stopping:
                flight.is_adopted = False
                self.stop(flight)
            else:
                self._enqueue(flight)
        elif (
            flight.is_queued
            and flight.waiting_beats > 2  # a worker that is leaving may hold it and not have said
            and self._catalogs.of(flight.tenant).is_superseded(flight.tool)
        ):
            flight.give_up(pb.ENDING_UNAVAILABLE, "a new version has replaced or removed it")

    def _wait_a_beat(self, flight: Flight) -> str | None:
        """Gives the cause if the attempt should wait no longer."""
        holdup = self._catalogs.of(flight.tenant).holdup(flight.tool, flight.worker)
        seconds = self._worker_wait
        if holdup and holdup.kind == HOLDUP_KIND_TOO_LARGE:
            return holdup.cause
        if holdup and holdup.kind == HOLDUP_KIND_OPENING:
            flight.opening_beats += 1
            beats, seconds = flight.opening_beats, _OPENING_WAITS * seconds
        else:
            flight.waiting_beats += 1
            beats = flight.waiting_beats
        if beats * BEAT_SECONDS <= seconds:
            return None
        if holdup:
            return f"it waited for {seconds:g} s, and {holdup.cause}"
        return f"no worker on the queue {flight.tool.queue!r} started it within {seconds:g} s"

    def _claim(self, flight: Flight) -> None:
        workers = self._catalogs.of(flight.tenant).workers(flight.tool)
        for worker in [flight.worker] if flight.worker else workers:
            self._orders_for(worker).adopt.add(token=flight.token, fence=flight.attempt.fence)

    def _drop(self, flight: Flight) -> None:
        flight.is_closed, flight.is_queued = True, False
        if self._flights.get(flight.token) is flight:
            del self._flights[flight.token]
            if flight.uses_staging:
                self._transfers.cancel(flight.token)

    def _orders_for(self, worker: str, delay: float = 0) -> wire.Orders:
        """The worker's next message, which leaves within `delay` seconds."""
        if self._flush_due is None or delay < self._flush_due:
            self._flush_due = delay
            asyncio.get_running_loop().call_later(delay, self.flush)
        if worker not in self._orders:
            self._orders[worker] = wire.Orders(coordinator=self._me)
        return self._orders[worker]


def _may_be_running_unheard(flight: Flight) -> bool:
    """A fresh read starts without asking, and its worker says so only a moment later."""
    is_fresh = flight.waiting_beats + flight.opening_beats < _UNHEARD_BEATS
    return flight.is_queued and is_fresh and not flight.is_gated
