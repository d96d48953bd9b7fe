"""Reading sessions and their logs. Everything here is scoped to one tenant."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from sqlalchemy import text

from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.state import DamagedLogError, Session
from toolrail_coordinator.core.versions import FORMAT, NewerFormatError
from toolrail_coordinator.store.database import Database, Row
from toolrail_coordinator.store.ids import first_id_at

T = TypeVar("T")

LAST_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"
_PAGE_EVENTS = 2000
_INLINE_EVENTS = 500

_COLUMNS = """
    CAST(id AS text) AS id, agent, end_user, CAST(run_id AS text) AS run_id, status, head,
    owner, fence, inbox_posted, inbox_read, context, created_at, updated_at,
    CAST(parent AS text) AS parent, is_frozen, is_doomed"""
_SESSION = text(f"SELECT {_COLUMNS} FROM sessions WHERE id = :id AND tenant = :tenant")
_SESSIONS = text(f"""
    SELECT {_COLUMNS} FROM sessions
    WHERE tenant = :tenant AND sessions.id < :before
        AND :agent IN ('', agent) AND :status IN ('', status) AND :user IN ('', end_user)
    ORDER BY sessions.id DESC LIMIT :limit""")
_EXISTING = text("SELECT CAST(id AS text) FROM sessions WHERE tenant = :tenant AND id = ANY(:ids)")
_EVENTS = text("""
    SELECT number, body FROM (
        SELECT number, body, sum(length(body)) OVER (ORDER BY number) - length(body) AS preceding
        FROM events WHERE session_id = :id AND tenant = :tenant AND number > :after
        ORDER BY number LIMIT :limit
    ) page WHERE preceding < :bytes ORDER BY number""")
# What came with the first event came by an import or from a dump, and may differ from before.
_APPENDED = text("""
    SELECT number, body FROM events
    WHERE session_id = :id AND tenant = :tenant AND number = :number
        AND xmin <> (SELECT xmin FROM events WHERE session_id = :id AND number = 1)""")
# Only between steps does a run start, or a request go to the model. A transcript has no requests.
_EXCERPT = text("""
    WITH marks AS (
        SELECT number, kind,
            kind <> 'model_replied' OR lag(kind) OVER (ORDER BY number) <> 'model_requested' AS cuts
        FROM events
        WHERE session_id = :id AND tenant = :tenant
            AND kind IN ('run_started', 'model_requested', 'model_replied')
    ), ends AS (
        SELECT coalesce(max(number) FILTER (WHERE number <= :earliest), 1) AS first,
            min(number) FILTER (WHERE number > :through) - 1 AS last
        FROM marks WHERE cuts
    )
    SELECT first, last,
        (SELECT count(*) FROM marks WHERE kind = 'model_replied' AND number < first) AS steps,
        (SELECT max(number) FROM marks WHERE kind = 'run_started' AND number <= first) AS run_start
    FROM ends""")
_EARLIER_START = text("""
    SELECT digest, CAST(session_id AS text) AS session_id, CAST(run_id AS text) AS run_id,
        deleted_at
    FROM start_requests WHERE tenant = :tenant AND id = :request_id""")
# The prefix is letters and digits, which sort alike in every collation. Ids begin with their time.
_STARTS = text("""
    SELECT CAST(session_id AS text) AS session_id, CAST(run_id AS text) AS run_id FROM (
        SELECT DISTINCT session_id, run_id FROM (
            SELECT session_id, run_id FROM start_requests
            WHERE tenant = :tenant AND id > :prefix AND id < :prefix || 'z'
                AND greatest(session_id, run_id) >= :since AND deleted_at IS NULL
            LIMIT 1000
        ) some_starts
    ) runs ORDER BY greatest(runs.session_id, runs.run_id) DESC LIMIT :limit""")
_ASKING = text("""
    SELECT CAST(id AS text), asked FROM sessions
    WHERE tenant = :tenant AND asked IS NOT NULL AND :agent IN ('', agent, root_agent)
        AND :user IN ('', end_user)
    ORDER BY sessions.id""")
_FAILED_CALLS = text("""
    SELECT CAST(session_id AS text), call FROM events
    WHERE tenant = :tenant AND error IS NOT NULL AND :error IN ('', error)
        AND (session_id, call) < (:before, :call)
        AND (:user = '' OR session_id IN (
            SELECT id FROM sessions WHERE tenant = :tenant AND end_user = :user AND end_user <> ''))
    ORDER BY events.session_id DESC, call DESC LIMIT :limit""")


class DeletedError(DamagedLogError):
    """The session was there, and has been deleted. Whoever skips a damaged log skips this too."""


class Reader:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def session(self, tenant: str, session_id: str) -> Row | None:
        rows = await self._database.execute(_SESSION, tenant=tenant, id=session_id)
        return rows[0] if rows else None

    async def still_there(self, tenant: str, session_id: str) -> Row:
        """The row of a session that is known to have existed."""
        if not (row := await self.session(tenant, session_id)):
            raise DeletedError(f"Session {session_id} has been deleted.")
        return row

    async def sessions(
        self, tenant: str, *, before: str, limit: int, **filters: str
    ) -> Sequence[Row]:
        """Newest first, since ids grow with time. An empty agent, status or user matches all."""
        return await self._database.execute(
            _SESSIONS, tenant=tenant, before=before, limit=limit, **filters
        )

    async def existing(self, tenant: str, ids: Iterable[str]) -> set[str]:
        rows = await self._database.execute(_EXISTING, tenant=tenant, ids=list(ids))
        return {row[0] for row in rows}

    async def earlier_start(self, tenant: str, request_id: str) -> Row | None:
        rows = await self._database.execute(_EARLIER_START, tenant=tenant, request_id=request_id)
        if rows and rows[0].deleted_at:
            raise DeletedError("The session that this request id made has been deleted.")
        return rows[0] if rows else None

    async def starts(self, tenant: str, prefix: str, since: float, limit: int) -> Sequence[Row]:
        """The runs whose request ids begin so, newest first."""
        return await self._database.execute(
            _STARTS, tenant=tenant, prefix=prefix, since=first_id_at(since), limit=limit
        )

    async def asking(self, tenant: str, agent: str, user: str) -> dict[str, int]:
        """Sessions with a pending call, oldest first, with a mark that each new one changes."""
        rows = await self._database.execute(_ASKING, tenant=tenant, agent=agent, user=user)
        return {row[0]: row.asked for row in rows}

    async def failed_calls(
        self, tenant: str, *, before: str, call: int, limit: int, **filters: str
    ) -> list[tuple[str, int]]:
        rows = await self._database.execute(
            _FAILED_CALLS, tenant=tenant, before=before, call=call, limit=limit, **filters
        )
        return [(session_id, number) for session_id, number in rows]

    async def events(
        self, tenant: str, session_id: str, after: int, size: int, most: int = _PAGE_EVENTS
    ) -> list[Event]:
        """The next events, up to about `size` bytes."""
        return list(
            parse_events(await self._page(tenant, session_id, after, size, min(most, _PAGE_EVENTS)))
        )

    async def excerpt(self, tenant: str, session_id: str, earliest: int, through: int) -> Row:
        """Where the whole steps that hold these events begin and end, and what comes before."""
        rows = await self._database.execute(
            _EXCERPT, tenant=tenant, id=session_id, earliest=earliest, through=through
        )
        return rows[0]

    async def load(
        self, tenant: str, session_id: str, head: int, earlier: Session | None = None
    ) -> Session:
        """The session's state as of event `head` or later. An `earlier` one is brought up to it."""
        session = earlier or Session(session_id)
        await self.go_through(tenant, session_id, head, session.apply_all, session.head)
        if session.head < head:
            raise DamagedLogError(f"Event {session.head + 1} is missing.")
        return session

    async def still_has(self, tenant: str, session: Session) -> bool:
        """Whether the stored log is the one that was folded, and not another under its id."""
        rows = await self._database.execute(
            _APPENDED, tenant=tenant, id=session.id, number=session.head
        )
        return any(each.time == session.last.time for each in parse_events(rows))

    async def go_through(
        self,
        tenant: str,
        session_id: str,
        head: int,
        work: Callable[[Iterator[Event]], T],
        known: int = 0,
    ) -> T:
        """Give `work` the log up to `head` or later. A long one must not hold up the event loop."""
        rows: list[Row] = []
        while (after := rows[-1][0] if rows else known) < head:
            if not (page := await self._page(tenant, session_id, after, 2**25)):
                break
            rows += page
        if len(rows) > _INLINE_EVENTS:
            return await asyncio.to_thread(work, parse_events(rows))
        return work(parse_events(rows))

    async def _page(
        self, tenant: str, session_id: str, after: int, size: int, most: int = _PAGE_EVENTS
    ) -> Sequence[Row]:
        rows = await self._database.execute(
            _EVENTS, tenant=tenant, id=session_id, after=after, limit=most, bytes=size
        )
        if not rows:
            await self.still_there(tenant, session_id)
        return rows


def parse_events(rows: Iterable[Iterable[Any]]) -> Iterator[Event]:
    for number, body in rows:
        try:
            event = Event.FromString(body)
        except DecodeError as error:
            raise DamagedLogError(f"Event {number} has been altered and is unreadable.") from error
        if event.format > FORMAT:
            raise NewerFormatError(event.format)
        event.number = number
        yield event
