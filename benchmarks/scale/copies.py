"""Filling a database quickly: sessions that really ran, copied in SQL under new ids."""

from benchmarks.scale.stacks import Stack
from benchmarks.spec import Spec
from tests.rig.fleet import until
from toolrail_coordinator.store.ids import new_id

_NEW_IDS = {
    "sessions": {"id": "copy"},
    "events": {"session_id": "copy"},
    "tallies": {"session_id": "copy"},
    "start_requests": {"session_id": "copy", "id": "CAST(copy AS text)"},
}
_COLUMNS = "SELECT column_name FROM information_schema.columns WHERE table_name = $1"


async def add_waiting(stack: Stack, count: int) -> None:
    """Sessions that wait for approval. Half of the requests expire in a day."""
    for agent in ("patient", "expiring"):
        run = await stack.client.run(agent, Spec(session=agent, tool=agent).prompt())
        await _copy(stack, run.session_id, count // 2 - 1)


async def add_ended(stack: Stack, events: int) -> None:
    """Completed sessions, until the database has this many events."""
    run = await stack.client.run("bench", Spec(session="ended", rounds=5, calls=4).prompt())
    each = len(await stack.client.events(run.session_id))
    await _copy(stack, run.session_id, (events - await stack.count("events")) // each + 1)


async def approve_a_copy(stack: Stack) -> None:
    """Shows that the copies are sessions which a coordinator can take up."""
    newest = await anext(stack.client.list_sessions(status="waiting"))
    (call,) = (await stack.client.get_run(newest.id)).pending
    await stack.client.approve(call, by="benchmark")
    if (run := await stack.client.wait(newest.id)).status != "completed":
        raise ValueError(f"an approved copy did not complete: {run!r:.600}")


async def _copy(stack: Stack, session_id: str, count: int) -> None:
    await until(lambda: stack.count(f"sessions WHERE id = '{session_id}' AND owner IS NULL"))
    ids = [new_id() for _ in range(count)]
    for table, new in _NEW_IDS.items():
        columns = [name for (name,) in await stack.sql(_COLUMNS, table)]
        await stack.sql(
            f"""INSERT INTO {table} ({", ".join(columns)})
            SELECT {", ".join(new.get(name, name) for name in columns)}
            FROM (SELECT * FROM {table} WHERE {next(iter(new))} = $1) original,
                unnest(CAST($2 AS uuid[])) AS copy""",
            session_id,
            ids,
        )
