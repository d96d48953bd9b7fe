"""Storing whole logs that were made elsewhere: imports and forks."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import text

from toolrail.v1.event_pb2 import Event
from toolrail.views import RunStatus
from toolrail_coordinator.core.runs import seconds
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.stats.tally import tallies
from toolrail_coordinator.store.database import UNIQUE_VIOLATION, Database, StoreError, columns
from toolrail_coordinator.store.tallies import as_parameter, storing
from toolrail_coordinator.store.writer import EVENT_ARRAYS, event_row

_INSERT = text(f"""
    WITH new AS (
        SELECT * FROM unnest(
            CAST(:ids AS uuid[]), CAST(:agents AS text[]), CAST(:users AS text[]),
            CAST(:runs AS uuid[]), CAST(:statuses AS text[]), CAST(:heads AS integer[]),
            CAST(:parents AS uuid[]), CAST(:starts AS float8[]), CAST(:ends AS float8[])
        ) WITH ORDINALITY
            AS new (id, agent, end_user, run, status, head, parent, began, ended, place)
    ), session AS (
        INSERT INTO sessions (tenant, id, agent, end_user, run_id, status, head, parent,
            created_at, updated_at, owner, context, is_frozen, tallied)
        SELECT :tenant, id, agent, end_user, run, status, head, parent,
            CASE WHEN CAST(:owner AS text) IS NULL THEN to_timestamp(began) ELSE now() END,
            to_timestamp(ended), CAST(:owner AS text), CAST(:context AS bytea),
            CAST(:owner AS text) IS NULL AND status IN ('running', 'waiting'),
            CAST(CAST(:owner AS text) IS NULL AS integer)
        FROM new
        RETURNING id, tenant, agent
    ), {storing("session")}, request AS (
        INSERT INTO start_requests (tenant, id, digest, session_id, run_id)
        SELECT :tenant, :request_id, :digest, id, run FROM new WHERE place = 1
    ), used AS (
        INSERT INTO file_uses
        SELECT session_id, :tenant, sha256
        FROM unnest(CAST(:keepers AS uuid[]), CAST(:hashes AS text[])) AS used (session_id, sha256)
    )
    INSERT INTO events (tenant, session_id, number, kind, call, error, body)
    SELECT :tenant, id, number, kind, call, error, body
    FROM unnest(
        CAST(:places AS integer[]), CAST(:numbers AS integer[]), CAST(:kinds AS text[]),
        CAST(:calls AS integer[]), CAST(:errors AS text[]), CAST(:bodies AS bytea[])
    ) AS event (place, number, kind, call, error, body)
    JOIN new USING (place)""")
_SESSION_ARRAYS = (
    "ids",
    "agents",
    "users",
    "runs",
    "statuses",
    "heads",
    "parents",
    "starts",
    "ends",
)


@dataclass(frozen=True, slots=True)
class Copy:
    session: Session
    events: Sequence[Event]

    def row(self) -> tuple[object, ...]:
        session, run = self.session, self.session.run
        names = session.id, run.started.agent, session.user, run.id
        times = seconds(self.events[0].time), seconds(self.events[-1].time)
        return (
            *names,
            RunStatus.of(run.status).value,
            session.head,
            session.parent_id or None,
            *times,
        )


@dataclass(frozen=True, slots=True)
class Batch:
    tenant: str
    copies: Sequence[Copy]
    request_id: str
    digest: bytes
    sealed_context: bytes | None = None


async def insert(database: Database, batch: Batch, owner: str | None = None) -> bool:
    """All of it, or nothing if an id or the request is known. With no owner, none will ever run."""
    events = [(at, *event_row(e)) for at, copy in enumerate(batch.copies, 1) for e in copy.events]
    made = [] if owner else [each for copy in batch.copies for each in tallies(copy.session)]
    uses = {(c.session.id, file.sha256) for c in batch.copies for file in c.session.files.values()}
    try:
        await database.execute(
            _INSERT,
            tenant=batch.tenant,
            owner=owner,
            context=batch.sealed_context,
            request_id=batch.request_id,
            digest=batch.digest,
            tallies=as_parameter(made),
            **columns(_SESSION_ARRAYS, [copy.row() for copy in batch.copies]),
            **columns(EVENT_ARRAYS, events),
            **columns(("keepers", "hashes"), list(uses)),
        )
    except StoreError as error:
        if error.sqlstate == UNIQUE_VIOLATION:
            return False
        raise
    return True
