"""A session's dealings with its child sessions and its parent. Each is safe to repeat."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Protocol

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.attempts import Attempts
from toolrail_coordinator.core import children
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.observing.spans import attempt_traceparent
from toolrail_coordinator.sealing import Sealer
from toolrail_coordinator.store.database import StoreError
from toolrail_coordinator.store.ids import new_id
from toolrail_coordinator.store.leases import Start
from toolrail_coordinator.store.log import Log, stamp


class Sessions(Protocol):
    async def start(self, start: Start, context: str | None) -> bool: ...
    async def post(self, tenant: str, session_id: str, command: pb.Event) -> int: ...


class Family:
    def __init__(self, sessions: Sessions, sealer: Sealer, log: Log, attempts: Attempts) -> None:
        self._sessions, self._sealer, self._log, self._attempts = sessions, sealer, log, attempts
        self._parent = log.session.parent_id
        self._reported = 0 if log.session.head == 1 else None

    async def run_child(self, call: Call) -> None:
        """Start it, or cancel it. Its result comes through the inbox, and ends this task."""
        log = self._log
        if not call.child:
            sent = pb.AttemptSent(call=call.number, token=os.urandom(8), child=new_id())
            sent.allowance.CopyFrom(children.allowance(log.session))
            log.append(pb.Event(attempt_sent=sent))
        assert call.child
        await log.commit()
        # Even a cancelled one is started, so that a paused former owner cannot start it later.
        if not call.report:
            start = self._start_of(call, call.child)
            await _persist(lambda: self._sessions.start(start, self._attempts.context))
        if call.cancelled:
            cancel = pb.CancelRequested(run_id=call.child.child, cause=call.cancelled.cause)
            await self._post(call.child.child, pb.Event(cancel_requested=cancel))
        await asyncio.Future()

    @property
    def owes_report(self) -> bool:
        return bool(self._parent) and self._standing() != self._reported

    async def report(self) -> None:
        self._reported, report = self._standing(), children.report(self._log.session)
        await self._log.commit()
        await self._post(self._parent, report)

    def _standing(self) -> int:
        session = self._log.session
        return 0 if session.run.status == pb.RUN_STATUS_RUNNING else session.head

    def _start_of(self, call: Call, sent: pb.AttemptSent) -> Start:
        session = self._log.session
        started = children.first_event(session, call)
        started.traceparent = attempt_traceparent(session.run, sent.token)
        return Start(
            tenant=self._log.lease.tenant,
            session_id=sent.child,
            is_new=True,
            event=stamp(pb.Event(number=1, run_started=started)),
            request_id=sent.child,
            digest=b"",
            sealed_context=self._sealer.seal(sent.child, self._attempts.context),
        )

    async def _post(self, session_id: str, command: pb.Event) -> None:
        await _persist(lambda: self._sessions.post(self._log.lease.tenant, session_id, command))


async def _persist(work: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await asyncio.shield(work())  # what it commits must be driven
            return
        except StoreError:
            await asyncio.sleep(0.2)
