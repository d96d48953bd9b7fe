"""Who owns each session.

A coordinator holds one lease, for all its sessions. Each change of owner raises the session's
fence, which every append checks, so safety never depends on a clock or on the lease's length.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import TextClause, text

from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.versions import FORMAT
from toolrail_coordinator.store.database import UNIQUE_VIOLATION, Database, Row, StoreError
from toolrail_coordinator.store.log import Lease

LEASE_SECONDS = 4
NOBODY = "nobody"
"""An owner that never has a lease, so its sessions are there for the taking."""

_REQUEST = """request AS (
        INSERT INTO start_requests (tenant, id, digest, session_id, run_id)
        SELECT :tenant, :request_id, :digest, id, :run_id FROM session
    )"""
_START = f"""
    WITH session AS ({{session}} RETURNING id, fence, head),
    {_REQUEST}, event AS (
        INSERT INTO events (tenant, session_id, number, kind, body)
        SELECT :tenant, id, head, 'run_started', :body FROM session
    )
    SELECT fence FROM session"""
_START_SESSION = text(
    _START.format(
        session="""
        INSERT INTO sessions (tenant, id, agent, end_user, run_id, status, owner, context,
            parent, root_agent)
        VALUES (:tenant, :id, :agent, :user, :run_id, 'running', :me, :context,
            :parent, (SELECT coalesce(root_agent, agent) FROM sessions WHERE id = :parent))"""
    )
)
_CONTINUE_SESSION = text(
    _START.format(
        session="""
        UPDATE sessions
        SET run_id = :run_id, status = 'running', head = head + 1, context = :context,
            owner = :me, fence = fence + 1, claimed_at = now(), updated_at = now()
        WHERE id = :id AND tenant = :tenant AND agent = :agent AND :user IN ('', end_user)
            AND status NOT IN ('running', 'waiting') AND parent IS NULL AND NOT is_doomed"""
    )
)
# Posting and releasing both update the session's row, so one of them always sees the other.
_POST = """
    WITH session AS (
        UPDATE sessions
        SET inbox_posted = inbox_posted + 1,
            owner = coalesce(owner, :me),
            fence = fence + CAST(owner IS NULL AS integer),
            claimed_at = CASE WHEN owner IS NULL THEN now() ELSE claimed_at END,
            context = coalesce(:context, context)
        WHERE id = :id AND tenant = :tenant AND NOT is_frozen{unless}
        RETURNING id, owner, fence, inbox_posted
    ), letter AS (
        INSERT INTO inbox (tenant, session_id, number, body, context)
        SELECT :tenant, id, inbox_posted, :body, :context FROM session
    ){more}
    SELECT owner, fence, inbox_posted FROM session"""
_POST_COMMAND = text(_POST.format(unless="", more=""))
_POST_INPUT = text(_POST.format(unless=" AND NOT is_doomed", more=f", {_REQUEST}"))
_RESERVE = text("""
    WITH new AS (
        INSERT INTO start_requests (tenant, id, digest, session_id, run_id)
        VALUES (:tenant, :name, '', :id, :run_id) ON CONFLICT DO NOTHING RETURNING session_id
    )
    SELECT CAST(session_id AS text) FROM new UNION ALL
    SELECT CAST(session_id AS text) FROM start_requests WHERE tenant = :tenant AND id = :name""")
_RENEW = text("""
    WITH renewed AS (
        INSERT INTO coordinators VALUES (:me, now() + make_interval(secs => :seconds))
        ON CONFLICT (id) DO UPDATE SET lease_until = excluded.lease_until
    )
    SELECT CAST(held.id AS text), held.fence, sessions.fence IS DISTINCT FROM held.fence
    FROM unnest(CAST(:ids AS uuid[]), CAST(:fences AS bigint[])) AS held (id, fence)
    LEFT JOIN sessions USING (id)
    WHERE sessions.fence IS DISTINCT FROM held.fence OR inbox_posted > inbox_read""")
# A session of our own with no driver is one whose claim was committed but never answered.
_TAKE_OVER = text("""
    WITH forgotten AS (
        DELETE FROM coordinators WHERE lease_until < now() - interval '1 day'
    ), orphans AS MATERIALIZED (
        SELECT id FROM sessions
        WHERE owner IS NOT NULL AND format <= :format
            AND (parent IS NOT NULL OR NOT :only_children) AND CASE
            WHEN owner = :me THEN claimed_at < now() - interval '2 seconds'
                AND id NOT IN (SELECT unnest(CAST(:held AS uuid[])))
            ELSE owner NOT IN (SELECT id FROM coordinators WHERE lease_until > now()) END
        LIMIT :limit FOR UPDATE SKIP LOCKED
    ), due AS MATERIALIZED (
        SELECT id FROM sessions WHERE wake_at <= now() AND owner IS NULL AND NOT :only_children
        LIMIT :limit FOR UPDATE SKIP LOCKED
    )
    UPDATE sessions SET owner = :me, fence = fence + 1, claimed_at = now()
    WHERE id IN (SELECT id FROM orphans UNION ALL SELECT id FROM due)
    RETURNING tenant, CAST(id AS text), fence""")
_ABANDON = text("""
    UPDATE sessions
    SET owner = NULL, status = 'failed', context = NULL, inbox_read = inbox_posted,
        asked = NULL, wake_at = NULL
    WHERE id = :id AND fence = :fence""")
_PASS_ON = text("""
    UPDATE sessions SET owner = :nobody, fence = fence + 1, format = :format
    WHERE id = :id AND fence = :fence""")
_RESIGN = text("DELETE FROM coordinators WHERE id = :me")


@dataclass(frozen=True, slots=True)
class Start:
    tenant: str
    session_id: str
    is_new: bool
    event: Event
    request_id: str
    digest: bytes
    sealed_context: bytes | None


class Leases:
    def __init__(self, database: Database, coordinator: str) -> None:
        self._database = database
        self._me = coordinator

    async def start(self, start: Start) -> Lease | None:
        """Commit a run's first event and own its session, unless it is a repeat or can't start."""
        started = start.event.run_started
        statement = _START_SESSION if start.is_new else _CONTINUE_SESSION
        row = await self._once(
            statement,
            start,
            start.event,
            agent=started.agent,
            user=started.user,
            parent=started.parent.session_id or None,
        )
        return Lease(start.tenant, start.session_id, row.fence) if row else None

    async def reserve(self, tenant: str, name: str, session_id: str, run_id: str) -> str:
        """The id of the session by this name, which is `session_id` if it had none."""
        while True:  # a statement does not see the row of one that has just beaten it
            if rows := await self._database.execute(
                _RESERVE, tenant=tenant, name=name, id=session_id, run_id=run_id
            ):
                return str(rows[0][0])

    async def join(self, start: Start, command: Event) -> Row | None:
        """`post` the input of a start that found a run under way, unless it is a repeat."""
        return await self._once(_POST_INPUT, start, command)

    async def post(self, tenant: str, session_id: str, command: Event) -> Row | None:
        """Put a command in the session's inbox, and own the session if nobody does."""
        rows = await self._database.execute(
            _POST_COMMAND,
            me=self._me,
            tenant=tenant,
            id=session_id,
            body=command.SerializeToString(),
            context=None,
        )
        return rows[0] if rows else None

    async def renew(self, held: Collection[Lease] = ()) -> list[tuple[str, int, bool]]:
        """Renew our lease. Gives (id, fence, is lost) for each session that is lost or has mail."""
        rows = await self._database.execute(
            _RENEW,
            me=self._me,
            seconds=LEASE_SECONDS,
            ids=[lease.session_id for lease in held],
            fences=[lease.fence for lease in held],
        )
        return [(session_id, fence, is_lost) for session_id, fence, is_lost in rows]

    async def take_over(
        self, held: Collection[str], limit: int, *, only_children: bool = False
    ) -> list[Lease]:
        rows = await self._database.execute(
            _TAKE_OVER,
            me=self._me,
            held=list(held),
            limit=limit,
            only_children=only_children,
            format=FORMAT,
        )
        return [Lease(*row) for row in rows]

    async def abandon(self, lease: Lease) -> None:
        """Give up on a session whose log cannot be read."""
        await self._database.execute(_ABANDON, id=lease.session_id, fence=lease.fence)

    async def pass_on(self, lease: Lease, format: int) -> None:
        """Leave a session to the coordinators that read this format."""
        await self._database.execute(
            _PASS_ON, id=lease.session_id, fence=lease.fence, nobody=NOBODY, format=format
        )

    async def resign(self) -> None:
        """Let the others take our sessions without waiting for the lease to run out."""
        await self._database.execute(_RESIGN, me=self._me)

    async def _once(
        self, statement: TextClause, start: Start, event: Event, **more: str | None
    ) -> Row | None:
        """The statement records the request's id, and so fails whole for a repeat."""
        try:
            rows = await self._database.execute(
                statement,
                me=self._me,
                tenant=start.tenant,
                id=start.session_id,
                run_id=start.event.run_started.run_id,
                context=start.sealed_context,
                request_id=start.request_id,
                digest=start.digest,
                body=event.SerializeToString(),
                **more,
            )
        except StoreError as error:
            if error.sqlstate == UNIQUE_VIOLATION:
                return None
            raise
        return rows[0] if rows else None
