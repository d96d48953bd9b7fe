"""The methods that need only Postgres."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import groupby, islice

from grpc import StatusCode

from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail.views import RunStatus
from toolrail_coordinator.api.abridging import in_parts
from toolrail_coordinator.api.refusals import (
    RefusalError,
    check_labels,
    checked_session_id,
    invalid,
    no_such_session,
)
from toolrail_coordinator.core.replay import replay
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.state import DamagedLogError, Session, fold
from toolrail_coordinator.core.views import call_view, run_view
from toolrail_coordinator.store.database import Database, Row
from toolrail_coordinator.store.folds import Folds
from toolrail_coordinator.store.reading import LAST_ID, DeletedError, Reader

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 1000
MESSAGE_BYTES = 2**20
_POLL_SECONDS = 0.1
_BAD_TOKEN = "`page_token` is not one that an earlier response gave."


class ReadingService:
    def __init__(self, database: Database) -> None:
        self._reader = Reader(database)
        self._folds = Folds(self._reader)

    async def check_is_for(self, tenant: str, session_id: str, user: str) -> None:
        """Another user's session looks like one that does not exist."""
        if (await self._row(tenant, session_id)).end_user != user:
            raise no_such_session(session_id)

    async def get_session(
        self, tenant: str, request: api.GetSessionRequest
    ) -> api.GetSessionResponse:
        row = await self._row(tenant, request.session_id)
        async with self._folded(tenant, row) as session:
            summary = summary_of(row)
            summary.status, summary.events = session.run.status, session.head
            return api.GetSessionResponse(
                session=summary,
                runs=[run_view(session, run) for run in session.runs],
                memory=session.memory(),
            )

    async def get_memory(self, tenant: str, request: api.GetMemoryRequest) -> api.GetMemoryResponse:
        row = await self._row(tenant, request.session_id)
        if not request.HasField("at"):
            async with self._folded(tenant, row) as session:
                return api.GetMemoryResponse(memory=session.memory(), at=session.head)
        if not 1 <= (at := request.at) <= row.head:
            message = f"`at` is {at}, but the session's events are numbered 1 to {row.head}."
            raise RefusalError(StatusCode.OUT_OF_RANGE, message)
        session = await self._reader.go_through(
            tenant, row.id, at, lambda events: fold(row.id, islice(events, at))
        )
        if session.head < at:
            raise DamagedLogError(f"Event {session.head + 1} is missing.")
        return api.GetMemoryResponse(memory=session.memory(), at=at)

    async def get_run(self, tenant: str, request: api.GetRunRequest) -> api.GetRunResponse:
        async with self._loaded(tenant, request.session_id) as session:
            return api.GetRunResponse(run=run_view(session, find_run(session, request.run_id)))

    async def list_events(
        self, tenant: str, request: api.ListEventsRequest
    ) -> api.ListEventsResponse:
        row = await self._row(tenant, request.session_id)
        return api.ListEventsResponse(events=await self._events(tenant, row, request.after))

    async def read_results(
        self, tenant: str, request: api.ReadResultsRequest
    ) -> AsyncIterator[api.ReadResultsResponse]:
        row = await self._row(tenant, request.session_id)
        if request.calls:
            async with self._folded(tenant, row) as session:
                for call in [find_call(session, number) for number in dict.fromkeys(request.calls)]:
                    for part in in_parts(call_view(session, call)):
                        yield part
        for number in dict.fromkeys(request.events):
            for part in in_parts(await self._event(tenant, row, number)):
                yield part

    async def list_sessions(
        self, tenant: str, request: api.ListSessionsRequest
    ) -> api.ListSessionsResponse:
        check_labels(agent=request.agent, user=request.user)
        if request.status not in pb.RunStatus.values():
            raise invalid(f"{request.status} is not a status.")
        size = _page_size(request.page_size)
        rows = await self._reader.sessions(
            tenant,
            before=_token_id(request.page_token),
            agent=request.agent,
            user=request.user,
            status=RunStatus.of(request.status).value if request.status else "",
            limit=size + 1,
        )
        return api.ListSessionsResponse(
            sessions=map(summary_of, rows[:size]),
            next_page_token=rows[size - 1].id if len(rows) > size else None,
        )

    async def list_failed_calls(
        self, tenant: str, request: api.ListFailedCallsRequest
    ) -> api.ListFailedCallsResponse:
        check_labels(error=request.error, user=request.user)
        size = _page_size(request.page_size)
        before, _, call = request.page_token.partition("/")
        if call and not (call.isdecimal() and len(call) < 10):
            raise invalid(_BAD_TOKEN)
        found = await self._reader.failed_calls(
            tenant,
            before=_token_id(before),
            call=int(call or 0),
            error=request.error,
            user=request.user,
            limit=size + 1,
        )
        response = api.ListFailedCallsResponse()
        for session_id, failed in groupby(found[:size], key=lambda each: each[0]):
            with suppress(DeletedError):
                row = await self._reader.still_there(tenant, session_id)
                async with self._folded(tenant, row) as session:
                    calls = [session.calls[number - 1] for _, number in failed]
                    response.calls.extend(call_view(session, call) for call in calls)
        if len(found) > size:
            response.next_page_token = "{}/{}".format(*found[size - 1])
        return response

    async def watch_approvals(
        self, tenant: str, request: api.WatchApprovalsRequest
    ) -> AsyncIterator[api.WatchApprovalsResponse]:
        check_labels(agent=request.agent, user=request.user)
        told: dict[str, tuple[int, set[int]]] = {}  # by session: its mark, and the calls sent
        while True:
            began = time.monotonic()
            asking = await self._reader.asking(tenant, request.agent, request.user)
            pause = max(_POLL_SECONDS, 20 * (time.monotonic() - began))
            told = {each: told.get(each) or (0, set()) for each in asking}
            for session_id, mark in asking.items():
                if mark != told[session_id][0]:
                    sent = told[session_id][1]
                    told[session_id] = mark, sent
                    if (response := await self._pending(tenant, session_id, sent)).calls:
                        yield response
            if not request.follow:
                return
            await asyncio.sleep(min(pause, 5))

    async def replay_session(
        self, tenant: str, request: api.ReplaySessionRequest
    ) -> api.ReplaySessionResponse:
        row = await self._row(tenant, request.session_id)
        return await self._reader.go_through(
            tenant, row.id, row.head, lambda events: replay(row.id, events, row.head)
        )

    async def _pending(
        self, tenant: str, session_id: str, sent: set[int]
    ) -> api.WatchApprovalsResponse:
        response = api.WatchApprovalsResponse()
        with suppress(DamagedLogError):  # it must not hide the other sessions' calls
            row = await self._reader.still_there(tenant, session_id)
            response.session.CopyFrom(summary_of(row))
            async with self._folded(tenant, row) as session:
                for call in sorted(session.run.pending, key=lambda call: call.number):
                    if call.number not in sent:
                        sent.add(call.number)
                        response.calls.append(call_view(session, call))
        return response

    async def _row(self, tenant: str, session_id: str) -> Row:
        row = await self._reader.session(tenant, checked_session_id(session_id))
        if row is None:
            raise no_such_session(session_id)
        return row

    async def _events(self, tenant: str, row: Row, after: int) -> list[pb.Event]:
        if after > row.head:
            message = f"`after` is {after}, but the session's last event is {row.head}."
            raise RefusalError(StatusCode.OUT_OF_RANGE, message)
        if after == row.head:
            return []
        events = await self._reader.events(tenant, row.id, after, MESSAGE_BYTES)
        if not events:
            raise DamagedLogError(f"Event {after + 1} is missing.")
        return events

    async def _event(self, tenant: str, row: Row, number: int) -> pb.Event:
        if not 1 <= number <= row.head:
            raise RefusalError(StatusCode.NOT_FOUND, f"The session has no event {number}.")
        events = await self._reader.events(tenant, row.id, number - 1, size=1, most=1)
        if not events or events[0].number != number:
            raise DamagedLogError(f"Event {number} is missing.")
        return events[0]

    @asynccontextmanager
    async def _folded(self, tenant: str, row: Row) -> AsyncIterator[Session]:
        """Ours alone for the length of the block. After that it may change at any `await`."""
        session = await self._folds.take(tenant, row.id, row.head)
        yield session
        self._folds.keep(tenant, session)  # not after an error, which may have cut a fold short

    @asynccontextmanager
    async def _loaded(self, tenant: str, session_id: str) -> AsyncIterator[Session]:
        async with self._folded(tenant, await self._row(tenant, session_id)) as session:
            yield session

    async def _catch_up(self, tenant: str, session: Session) -> None:
        row = await self._row(tenant, session.id)
        await self._reader.load(tenant, row.id, row.head, session)


def find_run(session: Session, run_id: str) -> Run:
    for run in reversed(session.runs):
        if run_id in ("", run.id):
            return run
    raise RefusalError(StatusCode.NOT_FOUND, f"The session has no run {run_id[:100]!r}.")


def find_call(session: Session, number: int) -> Call:
    if call := session.find_call(number):
        return call
    message = f"The session has no call {number}. `toolrail sessions show` numbers them."
    raise RefusalError(StatusCode.NOT_FOUND, message)


def summary_of(row: Row) -> api.SessionSummary:
    summary = api.SessionSummary(
        id=row.id,
        agent=row.agent,
        user=row.end_user,
        status=RunStatus(row.status).proto,
        events=row.head,
        parent_id=row.parent,
    )
    summary.create_time.FromDatetime(row.created_at)
    summary.update_time.FromDatetime(row.updated_at)
    return summary


def _page_size(asked: int) -> int:
    return min(asked or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def _token_id(token: str) -> str:
    try:
        return str(uuid.UUID(token or LAST_ID))
    except ValueError:
        raise invalid(_BAD_TOKEN) from None
