"""Adding up tallies, making any that are missing, and storing feedback on a session at rest."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from socket import ntohs

from sqlalchemy import text

from toolrail.v1.event_pb2 import Event, Usage
from toolrail_coordinator.core.state import DamagedLogError, Session
from toolrail_coordinator.core.stats.figures import Calls, Runs, Sums
from toolrail_coordinator.core.stats.tally import Tally, kind_of, tallies
from toolrail_coordinator.core.versions import NewerFormatError
from toolrail_coordinator.store.database import Database, Row, columns
from toolrail_coordinator.store.reading import Reader
from toolrail_coordinator.store.tallies import as_parameter, storing

_BATCH_SESSIONS = 200

_WINDOW = "tenant = :tenant AND began >= :start AND began < :end AND :agent IN ('', agent)"
# One statement, so that runs and calls are of the same moment. Grouping by bucket too would spill
# to disk with a few dozen agents, so the buckets come as two bytes each and are counted here.
_SUMS = text(f"""
    SELECT agent, version, status, count(*), sum(steps),
        string_agg(int2send(bucket), ''), max(began),
        ARRAY[sum(prompt_tokens), sum(completion_tokens), sum(cached_tokens)]
    FROM tallies WHERE {_WINDOW} GROUP BY 1, 2, 3
    UNION ALL
    SELECT agent, version, kind, count(*), sum(size), string_agg(int2send(took), ''), NULL, NULL
    FROM (
        SELECT agent, version, unnest(kinds) AS kind, unnest(buckets) AS took, unnest(sizes) AS size
        FROM tallies WHERE {_WINDOW}
    ) calls GROUP BY 1, 2, 3""")
_UNTALLIED = text("""
    SELECT tenant, CAST(id AS text) AS id, fence, head FROM sessions
    WHERE tallied < fence AND owner IS NULL AND :tenant IN ('', tenant) AND id > :after
    ORDER BY sessions.id LIMIT :limit""")
_CATCH_UP = text(f"""
    WITH unchanged AS (
        UPDATE sessions SET tallied = sessions.fence
        FROM unnest(CAST(:ids AS uuid[]), CAST(:fences AS bigint[]), CAST(:heads AS integer[]))
            AS seen (id, fence, head)
        WHERE sessions.id IN (
                SELECT id FROM sessions WHERE id = ANY(CAST(:ids AS uuid[])) ORDER BY id FOR UPDATE)
            AND (sessions.id, sessions.fence, sessions.head) = (seen.id, seen.fence, seen.head)
        RETURNING sessions.id, tenant, agent
    ), {storing("unchanged")}
    SELECT""")
_APPEND_AT_REST = text(f"""
    WITH resting AS (
        UPDATE sessions SET head = head + 1, updated_at = now()
        WHERE id = :id AND tenant = :tenant AND owner IS NULL AND head + 1 = :number
        RETURNING id, tenant, agent, head
    ), event AS (
        INSERT INTO events (tenant, session_id, number, kind, call, body)
        SELECT tenant, id, head, 'feedback_given', :call, :body FROM resting
    ), {storing("resting")}
    SELECT id FROM resting""")


async def sums(database: Database, tenant: str, start: datetime, end: datetime, agent: str) -> Sums:
    rows = await database.aggregate(_SUMS, tenant=tenant, start=start, end=end, agent=agent)
    return await asyncio.to_thread(_read_sums, rows)


def _read_sums(rows: Sequence[Row]) -> Sums:
    runs, calls = [], []
    for agent, version, key, count, amount, buckets, began, tokens in rows:
        counted = Counter(memoryview(buckets or b"").cast("H"))
        histogram = {ntohs(bucket): times for bucket, times in counted.items()}
        if began:
            prompt, completion, cached = map(int, tokens)
            usage = Usage(prompt_tokens=prompt, completion_tokens=completion, cached_tokens=cached)
            runs.append(
                Runs(agent, version, key, count, began.timestamp(), amount, usage, histogram)
            )
        else:
            calls.append(Calls(agent, version, kind_of(key), count, amount, histogram))
    return Sums(runs, calls)


async def catch_up(database: Database, tenant: str = "") -> None:
    """Tally afresh the sessions at rest of which an owner crashed, or was an earlier release."""
    reader, after = Reader(database), "0" * 32
    while rows := await database.execute(
        _UNTALLIED, tenant=tenant, after=after, limit=_BATCH_SESSIONS
    ):
        made: list[Tally] = []
        read = []
        for row in rows:
            with suppress(NewerFormatError):  # it stays untallied, for a newer coordinator
                with suppress(DamagedLogError):  # it must not hold up the others
                    made += tallies(await reader.load(row.tenant, row.id, row.head))
                read.append(row[1:])
        seen = columns(("ids", "fences", "heads"), read)
        await database.execute(_CATCH_UP, tallies=as_parameter(made), **seen)
        after = rows[-1].id


async def append_feedback(database: Database, tenant: str, session: Session, event: Event) -> bool:
    """Without an owner, so that nothing runs. False if it has one, or has gone on."""
    event.number = session.head + 1
    session.apply(event)
    rows = await database.execute(
        _APPEND_AT_REST,
        tenant=tenant,
        id=session.id,
        number=event.number,
        call=event.feedback_given.call,
        body=event.SerializeToString(),
        tallies=as_parameter(tallies(session, after=event.number - 1)),
    )
    return bool(rows)
