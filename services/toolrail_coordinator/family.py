"""A session's dealings with its child sessions and its parent. Each is safe to repeat."""

import os
from collections.abc import Callable
from functools import partial

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import children
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.observing.spans import attempt_traceparent
from toolrail_coordinator.store.ids import new_session_id
from toolrail_coordinator.store.log import Log, stamp
from toolrail_coordinator.surroundings import Attempter, Sessions


class Family:
    def __init__(
        self, sessions: Sessions, log: Log, attempts: Attempter, on_progress: Callable[[], None]
    ) -> None:
        self._sessions, self._log, self._attempts = sessions, log, attempts
        self._on_progress = on_progress
        self.progress: dict[Call, pb.CallProgress] = {}
        """For each sub-agent's call that is under way, the latest from any call of its own."""
        self._parent = log.session.parent_id
        self._reported = 0 if log.session.head == 1 else None

    async def run_child(self, call: Call) -> None:
        """Start it, or cancel it. Its result comes through the inbox, and ends this task."""
        log = self._log
        if not call.child:
            child = new_session_id(log.lease.tenant)
            sent = pb.AttemptSent(call=call.number, token=os.urandom(8), child=child)
            sent.allowance.CopyFrom(children.allowance(log.session))
            log.append(pb.Event(attempt_sent=sent))
        assert call.child
        await log.commit()
        # Even a cancelled one is started, so that a paused former owner cannot start it later.
        if not call.report:
            first = self._first_event(call, call.child)
            await self._sessions.start_child(log.lease.tenant, first, self._attempts.context)
        if call.cancelled:
            cancel = pb.CancelRequested(run_id=call.child.child, cause=call.cancelled.cause)
            await self._post(call.child.child, pb.Event(cancel_requested=cancel))
        try:
            await self._sessions.follow(call.child.child, partial(self._take_progress, call))
        finally:
            self.progress.pop(call, None)

    @property
    def owes_report(self) -> bool:
        return bool(self._parent) and self._standing() != self._reported

    async def report(self) -> None:
        self._reported, report = self._standing(), children.report(self._log.session)
        await self._log.commit()
        await self._post(self._parent, report)

    def _take_progress(self, call: Call, below: pb.CallProgress) -> None:
        own = self.progress[call] = pb.CallProgress()
        own.CopyFrom(below)
        own.call = call.number
        self._on_progress()

    def _standing(self) -> int:
        session = self._log.session
        return 0 if session.run.status == pb.RUN_STATUS_RUNNING else session.head

    def _first_event(self, call: Call, sent: pb.AttemptSent) -> pb.Event:
        session = self._log.session
        started = children.first_event(session, call)
        started.traceparent = attempt_traceparent(session.run, sent.token)
        return stamp(pb.Event(number=1, run_started=started))

    async def _post(self, session_id: str, command: pb.Event) -> None:
        await self._sessions.tell(self._log.lease.tenant, session_id, command)
