"""Finding the waiting runs that have pinned some contracts, without loading their sessions."""

from collections.abc import Sequence

from sqlalchemy import text

from toolrail.v1 import catalog_view_pb2 as view
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.store.database import Database, Row

# A contract is a hash, so finding its bytes in a pin is as good as parsing that.
_WAITING = text("""
    SELECT CAST(id AS text) AS id, CAST(run_id AS text) AS run_id, agent, pins.contracts,
        reply.body AS reply, step.ended, step.asked, step.decided
    FROM (
        SELECT id, run_id, agent FROM sessions
        WHERE tenant = :tenant AND id > :after AND NOT is_frozen
            AND (status = 'waiting' OR asked IS NOT NULL)
        ORDER BY id LIMIT :limit
    ) waiting
    CROSS JOIN LATERAL (
        SELECT array_agg(DISTINCT contract) AS contracts
        FROM events, unnest(CAST(:contracts AS text[])) AS contract
        WHERE session_id = id AND kind IN ('agent_pinned', 'tools_added')
            AND number >= (
                SELECT max(number) FROM events WHERE session_id = id AND kind = 'agent_pinned')
            AND position(convert_to(contract, 'UTF8') IN body) > 0
    ) pins
    LEFT JOIN LATERAL (
        SELECT number, body FROM events
        WHERE session_id = id AND kind = 'model_replied' AND pins.contracts IS NOT NULL
        ORDER BY number DESC LIMIT 1
    ) reply ON true
    CROSS JOIN LATERAL (
        SELECT array_agg(call) FILTER (WHERE kind IN ('call_ended', 'cancel_requested')) AS ended,
            array_agg(call) FILTER (WHERE kind = 'approval_requested') AS asked,
            array_agg(call) FILTER (WHERE kind = 'approval_decided') AS decided
        FROM events WHERE session_id = id AND number > reply.number
    ) step
    ORDER BY waiting.id""")
PAGE_SESSIONS = 500


async def waiting_runs(
    database: Database, tenant: str, tools: Sequence[view.ToolContract], after: str
) -> view.ListWaitingRunsResponse:
    """Those among one page of the waiting sessions."""
    names = {each.contract: each.name for each in tools}
    rows = await database.execute(
        _WAITING, tenant=tenant, after=after, limit=PAGE_SESSIONS, contracts=list(names)
    )
    return view.ListWaitingRunsResponse(
        runs=[_run(row, {names[each] for each in row.contracts}) for row in rows if row.contracts],
        next_page_token=rows[-1].id if len(rows) == PAGE_SESSIONS else "",
    )


def _run(row: Row, tools: set[str]) -> view.WaitingRun:
    run = view.WaitingRun(
        session_id=row.id, run_id=row.run_id, agent=row.agent, tools=sorted(tools)
    )
    ended, pending = set(row.ended or ()), set(row.asked or ()) - set(row.decided or ())
    for call in Event.FromString(row.reply or b"").model_replied.calls:
        if call.name in tools and call.number not in ended:
            run.calls.add(number=call.number, name=call.name, is_pending=call.number in pending)
    return run
