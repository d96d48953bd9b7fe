"""The methods that wait on a session.

A watcher is only a cursor. Nothing is queued for it, so a slow one costs no memory and holds up no
run. It reads from the driver where this coordinator owns the session, and otherwise from Postgres.
"""

from collections.abc import AsyncIterator, Container, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from toolrail.abridged import outcome_of
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail.views import RunStatus
from toolrail_coordinator.api.rationing import RationingService
from toolrail_coordinator.api.reading import MESSAGE_BYTES, find_run
from toolrail_coordinator.api.refusals import checked_session_id
from toolrail_coordinator.core.views import run_view
from toolrail_coordinator.driver import Driver
from toolrail_coordinator.owner import Owner
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.signals import Draft
from toolrail_coordinator.store.database import Row
from toolrail_coordinator.store.log import LeaseLostError, Log
from toolrail_coordinator.store.reading import DeletedError

_ATTEMPT_ENDS = frozenset(
    {"call_ended", "attempt_failed", "check_passed", "call_given_up", "hook_ended"}
)


@dataclass(slots=True)
class _Cursor:
    after: int
    request: int = 0
    offset: int = 0
    """How much has been sent of the reply to `request`."""
    shown: dict[int, pb.CallProgress] = field(default_factory=dict)
    """By call, the last progress sent."""

    def advance(self, events: Iterable[pb.Event], draft: Draft | None) -> list[pb.Event]:
        batch: list[pb.Event] = []
        size = 0
        for event in events:
            if self.request and event.HasField("model_replied"):  # deltas add up to the reply
                batch += self._catch_up(Draft(self.request, [event.model_replied.text]))
            kind = event.WhichOneof("kind")
            if kind in ("model_requested", "model_replied", "model_failed"):
                self.request = 0
            elif kind in _ATTEMPT_ENDS and (end := outcome_of(event)) and end.HasField("progress"):
                batch += self.progress(self.after, [end.progress])  # so the last is never lost
            batch.append(event)
            self.after = event.number
            if (size := size + event.ByteSize()) > MESSAGE_BYTES:
                return batch
        if draft and draft.request in (self.after, self.request):
            batch += self._catch_up(draft)
        return batch

    def progress(self, head: int, calls: Iterable[pb.CallProgress]) -> list[pb.Event]:
        """What is new in the progress of the calls that were running as of event `head`."""
        new = [each for each in calls if head == self.after and self.shown.get(each.call) != each]
        self.shown.update({each.call: each for each in new})
        return [pb.Event(call_progress=each) for each in new]

    def _catch_up(self, draft: Draft) -> list[pb.Event]:
        if self.request != draft.request:
            self.request, self.offset = draft.request, 0
        delta = draft.delta(self.offset)
        self.offset += len(delta.text)
        return [pb.Event(text_delta=delta)] if delta.text else []


class WatchingService(RationingService):
    def __init__(self, parts: Parts, owner: Owner) -> None:
        super().__init__(parts.database, parts.quotas)
        self._signals = parts.signals
        self._owner = owner
        self._folds = owner.folds

    async def watch_session(
        self, tenant: str, request: api.WatchSessionRequest
    ) -> AsyncIterator[api.WatchSessionResponse]:
        session_id, cursor = checked_session_id(request.session_id), _Cursor(request.after)
        find, row, row_as_of = self._row, None, 0
        with self._signals.listen(session_id, drafts=True) as changed, suppress(DeletedError):
            audience = self._signals.audiences[session_id]
            while True:
                changed.clear()
                driver, after = self._driver(tenant, session_id), cursor.after
                if driver and driver.log.opened_at <= cursor.after <= driver.log.committed:
                    log, is_over = driver.log, False
                    places = range(cursor.after - log.opened_at, log.committed - log.opened_at)
                    batch = cursor.advance((log.recent[at] for at in places), driver.steps.draft)
                    batch += cursor.progress(log.committed, driver.progress())
                else:
                    if row is None or row.head < after or row_as_of != audience.changes:
                        row_as_of, row = audience.changes, await find(tenant, session_id)
                    batch, is_over = await self._read(tenant, row, cursor)
                find = self._reader.still_there  # so its deletion ends the stream, with no error
                if batch:
                    yield api.WatchSessionResponse(events=batch)
                if is_over and not request.follow:
                    return
                if cursor.after == after:
                    await changed.wait()

    async def get_run(self, tenant: str, request: api.GetRunRequest) -> api.GetRunResponse:
        if not request.wait:
            return await super().get_run(tenant, request)
        session_id = checked_session_id(request.session_id)
        statuses = [RunStatus.RUNNING, *([RunStatus.WAITING] if request.wait_for_people else [])]
        not_yet = [each.proto for each in statuses]
        log: Log | None = None
        with self._signals.listen(session_id) as changed:
            while True:
                changed.clear()
                if driver := self._driver(tenant, session_id):
                    log = driver.log
                elif log and not _is_final(log, not_yet):
                    log = None
                if log and request.run_id in ("", log.session.run.id):
                    if log.session.run.status not in not_yet:
                        view = run_view(log.session, log.session.run)
                        with suppress(LeaseLostError):
                            await log.commit()
                            return api.GetRunResponse(run=view)
                else:
                    row = await self._row(tenant, session_id)
                    is_latest = request.run_id in ("", row.run_id)
                    if row.is_frozen or row.status not in statuses or not is_latest:
                        rested = self._folds.just_rested(tenant, row)
                        async with (
                            nullcontext(rested) if rested else self._folded(tenant, row)
                        ) as session:
                            view = run_view(session, find_run(session, request.run_id))
                        if row.is_frozen or view.status not in not_yet:
                            return api.GetRunResponse(run=view)
                await changed.wait()

    async def _post(self, tenant: str, session_id: str, command: pb.Event) -> None:
        await self._owner.post(tenant, session_id, command)

    async def _until_read(self, tenant: str, session_id: str, place: int) -> None:
        """Wait until the session's owner has committed what came of a command in its inbox."""
        with self._signals.listen(session_id) as changed:
            while (await self._row(tenant, session_id)).inbox_read < place:
                await changed.wait()
                changed.clear()

    async def _read(self, tenant: str, row: Row, cursor: _Cursor) -> tuple[list[pb.Event], bool]:
        events = await self._events(tenant, row, cursor.after)
        audience = self._signals.audiences[row.id]
        batch = cursor.advance(events, audience.relayed)
        batch += cursor.progress(audience.standing.head, audience.standing.calls)
        is_at_rest = row.status != RunStatus.RUNNING or row.is_frozen
        return batch, is_at_rest and cursor.after == row.head

    def _driver(self, tenant: str, session_id: str) -> Driver | None:
        driver = self._owner.driver(session_id)
        return driver if driver and driver.log.lease.tenant == tenant else None


def _is_final(log: Log, not_yet: Container[int]) -> bool:
    """Whether a former driver's session still has the answer. The next driver may be using it."""
    session = log.session
    return log.released and log.committed == session.head and session.run.status not in not_yet
