"""Group commit: one statement appends whatever all sessions queued during the last one."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

from sqlalchemy import TextClause, text

from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.stats.tally import Tally, tallies
from toolrail_coordinator.lull import lull
from toolrail_coordinator.store.database import Database, Row, StoreError, columns
from toolrail_coordinator.store.log import Append, Log
from toolrail_coordinator.store.tallies import as_parameter, storing

HOLD_SECONDS = 0.01
"""How long events that nobody is waiting for may wait for company."""

CONNECTION_SETUP = """
    -- Planning each commit anew would cost more than running it. The one plan must use the
    -- indexes, though it may be made while the tables are empty.
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off;
    -- Every session waits while a large result is compressed, and this takes half the time.
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"""

_BATCH_BYTES = 32 * 2**20

# A session whose fence has moved on is left out, and the rest still commit. Running the statement
# twice changes nothing, so one that got no answer is simply run again.
_STATEMENT = """
    WITH accepted AS (
        UPDATE sessions
        SET head = new.head, status = new.status, inbox_read = new.inbox_read, updated_at = now(),
            run_id = new.run_id, asked = new.asked, wake_at = to_timestamp(new.wake_at),
            owner = CASE WHEN NOT new.release OR inbox_posted > new.inbox_read THEN owner END,
            context = CASE WHEN new.status IN ('running', 'waiting')
                OR inbox_posted > new.inbox_read THEN context END,
            tallied = CASE WHEN new.release AND tallied = new.fence - 1 THEN new.fence
                ELSE tallied END
        FROM unnest(
            CAST(:ids AS uuid[]), CAST(:fences AS bigint[]), CAST(:heads AS integer[]),
            CAST(:statuses AS text[]), CAST(:reads AS integer[]), CAST(:releases AS boolean[]),
            CAST(:runs AS uuid[]), CAST(:asks AS integer[]), CAST(:wakes AS double precision[])
        ) WITH ORDINALITY
            AS new (id, fence, head, status, inbox_read, release, run_id, asked, wake_at, place)
        WHERE sessions.id = ANY(CAST(:ids AS uuid[])) AND sessions.id = new.id
            AND sessions.fence = new.fence AND sessions.head <= new.head
        RETURNING place, sessions.id, tenant, agent, sessions.inbox_read, inbox_posted, owner
    ), appended AS (
        INSERT INTO events (tenant, session_id, number, kind, call, error, body)
        SELECT tenant, id, number, kind, call, error, body
        FROM unnest(
            CAST(:places AS integer[]), CAST(:numbers AS integer[]), CAST(:kinds AS text[]),
            CAST(:calls AS integer[]), CAST(:errors AS text[]), CAST(:bodies AS bytea[])
        ) AS event (place, number, kind, call, error, body)
        JOIN accepted USING (place)
        ON CONFLICT DO NOTHING
    ), emptied AS (
        DELETE FROM inbox USING accepted
        WHERE session_id = ANY(CAST(:ids AS uuid[])) AND session_id = id AND number <= inbox_read
    ){more}
    SELECT place, inbox_posted, owner IS NULL FROM accepted"""
_APPEND = text(_STATEMENT.format(more=""))
_APPEND_AND_TALLY = text(_STATEMENT.format(more=f", {storing('accepted')}"))
_SESSION_ARRAYS = (
    "ids",
    "fences",
    "heads",
    "statuses",
    "reads",
    "releases",
    "runs",
    "asks",
    "wakes",
)
EVENT_ARRAYS = ("places", "numbers", "kinds", "calls", "errors", "bodies")
_ABOUT_A_CALL = {
    kind.name
    for kind in Event.DESCRIPTOR.oneofs_by_name["kind"].fields
    if kind.message_type and "call" in kind.message_type.fields_by_name
}

logger = logging.getLogger(__name__)


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sources: dict[Log, None] = {}
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, source: Log, *, urgent: bool) -> None:
        self._sources[source] = None
        if urgent:
            self._due.set()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._due.set)

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            await lull()
            self._due.clear()
            if self._timer:
                self._timer.cancel()
                self._timer = None
            while self._sources and not await self._flush():
                pass

    async def _flush(self) -> bool:
        """Commit a batch, and say whether it held all that was queued."""
        batch: list[tuple[Log, Append]] = []
        sessions: list[tuple[Any, ...]] = []
        events: list[tuple[Any, ...]] = []
        made: list[Tally] = []
        size = 0
        for source in list(self._sources):
            del self._sources[source]
            new = source.take()
            batch.append((source, new))
            sessions.append(new.row())
            made += tallies(source.session, after=source.committed)
            for event in new.events:
                events.append((len(batch), *event_row(event)))
                size += len(events[-1][-1])
            if size > _BATCH_BYTES:
                break
        is_all = not self._sources

        arrays = columns(_SESSION_ARRAYS, sessions) | columns(EVENT_ARRAYS, events)
        if made:
            rows = await self._commit(_APPEND_AND_TALLY, tallies=as_parameter(made), **arrays)
        else:
            rows = await self._commit(_APPEND, **arrays)
        answers = {place: rest for place, *rest in rows}
        for place, (source, new) in enumerate(batch, 1):
            if place in answers:
                source.accepted(new, *answers[place])
            else:
                source.lose()
        return is_all

    async def _commit(self, statement: TextClause, **values: Any) -> Sequence[Row]:
        failures = 0
        while True:
            try:
                return await self._database.execute(statement, **values)
            except StoreError as error:
                if not failures % 50:
                    logger.warning("Cannot commit to Postgres, and will keep trying: %s", error)
                failures += 1
                await asyncio.sleep(min(0.02 * failures, 0.2))


def event_row(event: Event) -> tuple[int, str | None, int | None, str | None, bytes]:
    kind = event.WhichOneof("kind")
    call = getattr(event, kind).call or None if kind in _ABOUT_A_CALL else None
    error = event.call_ended.failure.error or None if kind == "call_ended" else None
    return event.number, kind, call, error, event.SerializeToString()
