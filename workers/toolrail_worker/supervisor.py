"""The worker's half of the conversation with coordinators.

It holds each attempt from its delivery until its coordinator says to forget it, and reports it at
every beat meanwhile. It never retries anything: that is the coordinator's to decide.
"""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from toolrail.mailbox import Mailbox
from toolrail.telemetry import exports
from toolrail.transport import BEAT_SECONDS, LARGE_BYTES, START_WINDOW_SECONDS
from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import transport_pb2 as wire
from toolrail.v1.catalog_pb2 import Tool
from toolrail.v1.runner_pb2 import Notice
from toolrail_worker import outcomes
from toolrail_worker.frames import Lane
from toolrail_worker.held import Held
from toolrail_worker.isolated_lane import IsolatedLane
from toolrail_worker.pools import Pool, Pools
from toolrail_worker.shared_lane import SharedLane
from toolrail_worker.spans import emit_tool
from toolrail_worker.transfers import Transfers

_FRESH_SECONDS = 0.25
"""An older read may have been cancelled, or restored from a snapshot, so it asks as writes do."""
_NOTICE_SECONDS = 0.05
_SILENT_SECONDS = 1
_ASKING_SECONDS = 120
_HOLD_SECONDS = 600
_HOLD_WRITE_SECONDS = 86400
_TAKEOVER_SECONDS = 15


class Supervisor:
    def __init__(
        self,
        worker: str,
        tenant: str,
        mailbox: Mailbox,
        transfers: Transfers,
        pools: Pools,
        on_room: Callable[[Tool], None],
    ) -> None:
        """`on_room` is called once for each attempt delivered, when it stops taking up room."""
        self.shared = {
            p: SharedLane(p, self._on_turn, self._end, self._on_notice)
            for p in pools.in_lane(Lane.SHARED)
        }
        self.isolated = IsolatedLane(pools, self._on_turn, self._end, self._on_notice)
        self.is_leaving = False
        self._shared = {tool.name: lane for p, lane in self.shared.items() for tool in p.tools}
        self._me = worker
        self._is_tracing = exports("traces")
        self._tenant = tenant
        self._mailbox = mailbox
        self._transfers = transfers
        self._tools = {tool.name: tool for tool in pools.nursery.app.tools}
        self._on_room = on_room
        self._held: dict[bytes, Held] = {}
        self._reports: dict[str, wire.Report] = {}
        self._unnoticed: list[Held] = []
        self._unanswered_since: dict[str, float] = {}
        pools.on_relisting.append(self._learn)

    def deliver(self, delivery: wire.Delivery) -> None:
        tool = self._tools[delivery.tool]
        is_stale = time.time() - delivery.sent_at > _FRESH_SECONDS
        for attempt in delivery.attempts:
            if attempt.token in self._held:
                self._adopt(attempt.token, delivery.coordinator, attempt.fence)
                self._on_room(tool)
                continue
            held = self._held[attempt.token] = Held(tool, attempt, delivery.coordinator, is_stale)
            if self.is_leaving:  # Celery had already asked for one more message
                self._give_back(held, "its worker was shutting down")
            elif attempt.ticket or attempt.files:  # first, so that no timeout is running meanwhile
                self._transfers.fetch(held, self._on_fetched)
            else:
                self._submit(held)
            if not self._unnoticed:
                asyncio.get_running_loop().call_later(_NOTICE_SECONDS, self._give_notice)
            self._unnoticed.append(held)

    def obey(self, mail: bytes) -> None:
        orders = wire.Orders.FromString(mail)
        self._unanswered_since.pop(orders.coordinator, None)

        def theirs(token: bytes) -> Held | None:
            held = self._held.get(token)
            return held if held and held.coordinator == orders.coordinator else None

        for adoption in orders.adopt:
            self._adopt(adoption.token, orders.coordinator, adoption.fence)
        for held in filter(None, map(theirs, orders.forget)):
            self._forget(held)
            if not held.outcome:
                self._stop(held, outcomes.stopped())
        for go in orders.go:
            asker = theirs(go.token)
            if asker and asker.phase == wire.PHASE_ASKING and asker.nonce == go.nonce:
                self._go(asker, go)
        for saved in orders.saved:
            if saver := theirs(saved.token):
                self._on_saved(saver, saved)
        for held in filter(None, map(theirs, orders.stop)):
            self._stop(held, outcomes.stopped())
        for held in filter(None, map(theirs, orders.resend)):
            self._report(held, with_outcome=True)
        for held in filter(None, map(theirs, orders.restage)):
            if held.ticket:
                self._stage(held)

    async def beat_for_ever(self) -> NoReturn:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            for lane in self.shared.values():
                lane.enforce_deadlines()
            for held in list(self._held.values()):
                age = time.monotonic() - held.since
                if held.phase == wire.PHASE_ASKING:
                    if age > _ASKING_SECONDS:
                        self._give_back(held, "no go-ahead came")
                        continue
                    self._park_if_unanswered(held)
                if held.outcome and age > (
                    _HOLD_WRITE_SECONDS if held.is_granted else _HOLD_SECONDS
                ):
                    self._forget(held)
                else:
                    self._report(held)

    async def until_settled(self) -> None:
        """Wait until all that has run or is about to has its outcome committed."""
        while any(map(_is_unsettled, self._held.values())):
            await asyncio.sleep(0.02)

    def stop_all(self) -> None:
        for held in list(self._held.values()):
            verdict = pb.Outcome(ending=pb.ENDING_DISPLACED, cause="its worker shut down")
            self._stop(held, verdict)

    def _learn(self, pool: Pool) -> None:
        """No tool is forgotten, since a message for it may be on its way."""
        for tool in pool.tools:
            self._tools[tool.name], self._shared[tool.name] = tool, self.shared[pool]

    def _lane(self, held: Held) -> IsolatedLane | SharedLane:
        is_isolated = held.is_isolated or held.tool.isolated
        return self.isolated if is_isolated else self._shared[held.tool.name]

    def _submit(self, held: Held) -> None:
        tool = held.tool
        held.is_isolated = (
            tool.isolated or held.attempt.isolate or tool.name in self._shared[tool.name].unfit
        )
        self._lane(held).submit(held)

    def _on_fetched(self, held: Held, whole: wire.Attempt | None) -> None:
        if whole is None:
            self._give_back(held, "its arguments were lost on the way")
            return
        whole.fence = held.attempt.fence  # it may have been adopted since it was staged
        held.attempt = whole
        self._submit(held)

    def _on_turn(self, held: Held) -> None:
        is_fresh = not held.is_stale and time.monotonic() - held.since <= _FRESH_SECONDS
        # A call with a hook asks too, so that a cancel knows whose last checkpoint to wait for.
        if held.is_write or held.tool.hook_seconds or not is_fresh:
            held.phase = wire.PHASE_ASKING
            self._unanswered_since.setdefault(held.coordinator, time.monotonic())
            self._report(held)
            self._park_if_unanswered(held)
        else:
            self._start(held)

    def _park_if_unanswered(self, held: Held) -> None:
        """A dead coordinator's backlog must not keep processes from the others."""
        since = self._unanswered_since.setdefault(held.coordinator, time.monotonic())
        if time.monotonic() - since > _SILENT_SECONDS and not held.is_parked:
            held.is_parked = True
            self._lane(held).withdraw(held)
            self._on_room(held.tool)

    def _go(self, held: Held, go: wire.GoAhead) -> None:
        held.is_granted = held.is_write
        self._start(held, latest=go.asked_at + START_WINDOW_SECONDS if go.asked_at else 0)

    def _start(self, held: Held, latest: float = float("inf")) -> None:
        assert not held.started_ns, "a delivery starts at most once"
        now = time.monotonic()  # read once: the deadline must follow from the time that was checked
        held.deadline = now + held.attempt.timeout_seconds
        if now > latest:
            self._give_back(held, "its go-ahead came too late")
        elif not self._lane(held).start(held):
            self._give_back(held, "no process was free")

    def _on_notice(self, notice: Notice) -> None:
        if (held := self._held.get(notice.token)) and held.phase == wire.PHASE_RUNNING:
            held.take(notice)
            self._report(held)

    def _on_saved(self, held: Held, saved: wire.Checkpoint) -> None:
        if held.checkpoint and held.checkpoint.serial == saved.serial:
            held.checkpoint = None
            if held.phase == wire.PHASE_RUNNING:
                self._lane(held).acknowledge(held, saved)

    def _stop(self, held: Held, verdict: pb.Outcome) -> None:
        if held.phase == wire.PHASE_RUNNING:
            self._lane(held).kill(held, verdict)
        elif not held.outcome:
            self._give_back(held, verdict.cause)
        elif held.phase == wire.PHASE_STAGING and not held.is_granted:
            # Only a write's result is worth waiting for.
            held.cancel_transfer()
            held.contents.clear()
            verdict.worker = self._me
            held.phase, held.outcome = wire.PHASE_ENDED, verdict
            self._report(held, with_outcome=True)

    def _give_back(self, held: Held, cause: str) -> None:
        held.cancel_transfer()
        self._lane(held).withdraw(held)
        self._end(held, pb.Outcome(ending=pb.ENDING_NOT_STARTED, cause=cause))

    def _end(self, held: Held, outcome: pb.Outcome) -> None:
        outcome.worker = self._me
        if held.started_ns and not outcome.HasField("start_time"):
            outcomes.set_times(outcome, held.started_ns)
        if held.progress and not outcome.HasField("progress"):
            outcome.progress.CopyFrom(held.progress)
        if held.contents and not outcome.files:
            held.contents.clear()
        if held.started_ns and self._is_tracing:
            emit_tool(held.tool.name, held.attempt, outcome)
        held.phase, held.outcome, held.since = wire.PHASE_ENDED, outcome, time.monotonic()
        if not held.is_parked:
            self._on_room(held.tool)
        if held.attempt.isolate and outcome.ending == pb.ENDING_CRASHED and not held.tool.isolated:
            self._shared[held.tool.name].banish(held.tool.name)
        if self._held.get(held.token) is not held:
            return
        if held.contents or outcome.ByteSize() > LARGE_BYTES:
            self._stage(held)
        else:
            self._report(held, with_outcome=True)

    def _stage(self, held: Held) -> None:
        """The outcome is kept too, since staging may lose it."""
        held.phase, held.ticket = wire.PHASE_STAGING, b""
        self._transfers.stage(held, self._on_staged)
        self._report(held)

    def _on_staged(self, held: Held, ticket: bytes) -> None:
        held.phase, held.ticket, held.since = wire.PHASE_ENDED, ticket, time.monotonic()
        self._report(held, with_outcome=True)

    def _forget(self, held: Held) -> None:
        del self._held[held.token]
        held.cancel_transfer()

    def _adopt(self, token: bytes, coordinator: str, fence: int) -> None:
        if (held := self._held.get(token)) and fence >= held.attempt.fence:
            held.coordinator, held.attempt.fence = coordinator, fence
            self._report(held, with_outcome=True)

    def _give_notice(self) -> None:
        """Tell coordinators soon who has their slower attempts, so that a cancel finds them."""
        unnoticed, self._unnoticed = self._unnoticed, []
        for held in unnoticed:
            if held.phase in (wire.PHASE_QUEUED, wire.PHASE_RUNNING):
                self._report(held)

    def _report(self, held: Held, *, with_outcome: bool = False) -> None:
        if not self._reports:
            asyncio.get_running_loop().call_soon(self._flush)
        if held.coordinator not in self._reports:
            self._reports[held.coordinator] = wire.Report(sender=self._me, tenant=self._tenant)
        news = self._reports[held.coordinator].progress.add(
            token=held.token, phase=held.phase, nonce=held.nonce
        )
        if held.phase == wire.PHASE_ASKING:
            news.asked_at = time.monotonic()
        if held.is_granted:
            news.session_id, news.call = held.attempt.session_id, held.attempt.call
        if held.progress:
            news.call_progress.CopyFrom(held.progress)
        if held.checkpoint:
            news.checkpoint.CopyFrom(held.checkpoint)
        if with_outcome and held.ticket:
            news.ticket = held.ticket
        elif with_outcome and held.outcome and held.phase == wire.PHASE_ENDED:
            news.outcome.CopyFrom(held.outcome)

    def _flush(self) -> None:
        reports, self._reports = self._reports, {}
        for coordinator, report in reports.items():
            self._mailbox.send(coordinator, report.SerializeToString())


def _is_unsettled(held: Held) -> bool:
    if (
        held.phase == wire.PHASE_ENDED
    ):  # one that nobody has asked for in this long was most likely committed
        return bool(held.started_ns) and time.monotonic() - held.since < _TAKEOVER_SECONDS
    return bool(held.started_ns) or not held.is_parked
