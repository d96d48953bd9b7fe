"""How long deleting and scrubbing take, and what a purge does to the runs beside it."""

import argparse
import asyncio
import json
import random
import tempfile
import time
import timeit
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from benchmarks.features import timed
from benchmarks.history import Story, fill
from tests.rig.fleet import Fleet, open_fleet
from tests.rig.model import call, script
from toolrail import AsyncClient
from toolrail.scrubbing import Index, Scrubber, scrubber_for
from toolrail.v1.transport_pb2 import Attempt
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.store import copies
from toolrail_coordinator.store.copies import Batch, Copy
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.ids import new_id
from toolrail_worker.contexts import Contexts


def scrubbing() -> Iterator[tuple[str, str]]:
    def took(work, times: int = 1) -> str:
        return f"{min(timeit.repeat(work, number=times, repeat=3)) / times * 1000:,.4g} ms"

    chance = random.Random(1)
    token, *tokens = (chance.randbytes(20).hex() for _ in range(4097))
    context, none = json.dumps({"token": token, "locale": "fr-CA"}), Attempt()
    row = {"id": 7, "name": "An ordinary row of an ordinary result", "tier": "gold"}
    small, large = json.dumps([row] * 12), json.dumps([row] * 14_000)
    leaking = json.dumps([*[row] * 14_000, token])
    ours = Scrubber(Index([context]))
    yield "A call with no context", took(lambda: scrubber_for(none).scrub_json(small), 1000)
    yield (
        "A new token, and a 1 KB result",
        took(lambda: Scrubber(Index([context])).scrub_json(small), 1000),
    )
    yield "A 1 MB result", took(lambda: ours.scrub_json(large))
    yield "A 1 MB result that holds the token", took(lambda: ours.scrub_json(leaking))
    common = Scrubber(Index([json.dumps({"tier": "gold"})]))
    yield "A 1 MB result that holds a value 14,000 times", took(lambda: common.scrub_json(large))
    many = json.dumps({"ids": tokens})
    yield (
        "4,096 new secrets, and a 1 MB result",
        took(lambda: Scrubber(Index([many])).scrub_json(large)),
    )
    contexts = Contexts()
    for count, each in enumerate(tokens, 1):
        contexts.begin(Attempt(session_id=each, context=json.dumps({"token": each})))
        if count in (1, len(tokens)):
            name = f"Printing 1 MB on a worker that knows {count:,} context(s)"
            yield name, took(lambda: contexts.scrub(large.encode()))


async def deleting(
    fleet: Fleet, client: AsyncClient, filled: datetime
) -> AsyncIterator[tuple[str, str]]:
    async def run() -> float:
        began = time.perf_counter()
        await client.run("agent", script([call("echo", value=1)]))
        return (time.perf_counter() - began) * 1000

    def spread(times: list[float]) -> str:
        return f"{median(times):,.1f} ms, at worst {max(times):,.0f} ms"

    short, long = (await client.run("agent", "Hello.")).session_id, await _long_session(fleet)
    yield "Deleting a session of one step", await timed(lambda: client.delete_session(short), 1)
    events = (await client.delete_session(long, dry_run=True)).events
    yield f"Deleting one of {events:,} events", await timed(lambda: client.delete_session(long), 1)
    yield "Erasing a user with 3 sessions", await timed(lambda: client.erase_user("rare"), 1)
    yield (
        "A dry run of the purge",
        await timed(lambda: client.purge_sessions(older_than=filled, dry_run=True), 1),
    )
    yield "A run of one call, before the purge", spread([await run() for _ in range(100)][10:])
    began, times = time.perf_counter(), []
    purge = asyncio.create_task(client.purge_sessions(older_than=filled))
    while not purge.done():
        times.append(await run())
    gone, seconds = await purge, time.perf_counter() - began
    yield "The same during it", spread(times)
    yield f"Purging {gone.sessions:,} sessions with {gone.events:,} events", f"{seconds:.1f} s"


async def _long_session(fleet: Fleet) -> str:
    events = Story(random.Random(1), "long", "", "RUN_STATUS_COMPLETED", runs=700).events
    database, session = Database(fleet.postgres.url), fold(new_id(), events)
    await copies.insert(database, Batch("default", [Copy(session, events)], session.id, b""))
    await database.close()
    return session.id


async def main(sessions: int) -> None:
    print("| Scrubbing | Time |\n|---|--:|")
    for name, figure in scrubbing():
        print(f"| {name} | {figure} |", flush=True)
    print(f"\n| With {sessions:,} sessions | Time |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            await fill(fleet.postgres.url, sessions)
            await fleet.sql("ANALYZE")  # as autovacuum would within a minute
            filled = datetime.now(UTC)
            await fleet.start()
            async for name, figure in deleting(fleet, fleet.client(), filled):
                print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retention", description=__doc__)
    parser.add_argument("--sessions", type=int, default=20_000, help="(default: 20,000)")
    asyncio.run(main(parser.parse_args().sessions))
