"""Listing, opening and stats with many sessions stored, all of them within the last day.

The logs are built by the core's own rules, so they replay, and are stored as imports are.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from benchmarks.cpu import descendants_cpu_s
from benchmarks.features import timed
from tests.coordinator.core.sessions import Log, read, written
from tests.rig.fleet import Fleet, open_fleet
from toolrail import AsyncClient
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Agent
from toolrail_coordinator.core import endings, results
from toolrail_coordinator.core.pinning import show
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.store import copies
from toolrail_coordinator.store.copies import Batch, Copy
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.ids import new_id
from toolrail_coordinator.store.stats import catch_up

DISTINCT_LOGS = 2000
REPEATS = 15
"""Enough for Postgres to have settled on its plan for a prepared statement."""
TOOLS = [
    read(
        f"tool_{n}",
        description="Look one thing up by its id. " * 6,
        contract=random.Random(n).randbytes(8).hex(),
    )
    for n in range(30)
]


class Story:
    """A session of one or two runs, of one to five steps with up to three calls each."""

    def __init__(
        self, chance: random.Random, agent: str, user: str, status: str, runs: int = 0
    ) -> None:
        self._chance, self._log = chance, Log(now=int(time.time()) - chance.randrange(600, 80_000))
        tools = random.Random(agent).sample(TOOLS, 8)
        shown = Agent(name=agent, instructions=f"Be helpful. {chance.randrange(2)}", max_calls=100)
        for run in range(runs or chance.choice([1, 1, 1, 2])):
            started = pb.RunStarted(run_id=new_id(), agent=agent, user=user, input="Where is it?")
            self._log.append(pb.Event(run_started=started))
            if not run:
                self._log.append(pb.Event(agent_pinned=show(shown, tools, None)))
            for _ in range(chance.choice([0, 1, 1, 2, 2, 2, 3, 4])):
                self._step([each.name for each in chance.choices(tools, k=chance.randint(1, 3))])
            self._step([])
            self._log.append(endings.end(self._log.session, pb.RunStatus.Value(status)))
        self.events = self._log.events()

    def _step(self, tools: Sequence[str]) -> None:
        chance, log = self._chance, self._log
        log.request()
        log.now += chance.randint(1, 4)
        calls = [
            written(t, json.dumps({"id": 7 if chance.random() < 0.95 else "x"})) for t in tools
        ]
        for call in log.reply(*calls, text="" if calls else "It is on its way.", tokens=1500):
            log.append(results.without_running(call) or self._attempt(call))

    def _attempt(self, call: Call) -> pb.Event:
        chance, log = self._chance, self._log
        log.append(pb.Event(attempt_sent=pb.AttemptSent(call=call.number, token=b"8 random")))
        outcome = pb.Outcome(ending=pb.ENDING_RETURNED, result=chance.randbytes(150).hex())
        if chance.random() < 0.04:
            outcome = pb.Outcome(ending=pb.ENDING_REFUSED, error="not_found", cause="Ask again.")
        outcome.start_time.FromSeconds(log.now)
        outcome.end_time.FromMicroseconds(log.now * 10**6 + int(chance.lognormvariate(11, 1.2)))
        return results.settle(call, outcome)


async def fill(url: str, sessions: int) -> None:
    """The oldest fifth are of an agent that was then retired, and the very oldest are rare ones."""
    chance, database = random.Random(7), Database(url, timeout=None)

    def stories(count: int, agents: Sequence[str], user: str = "", ending: str = "COMPLETED"):
        for _ in range(count):
            whom = user or f"user-{chance.randrange(10**6)}"
            events = Story(chance, chance.choice(agents), whom, f"RUN_STATUS_{ending}").events
            yield Copy(fold("", events), events)

    async def store(logs: Sequence[Copy], count: int) -> None:
        for first in range(0, count, len(logs)):
            for each in (batch := logs[: count - first]):
                each.session.id = new_id()
            assert await copies.insert(database, Batch("default", batch, uuid.uuid4().hex, b""))

    await store(list(stories(3, ["rare"], "rare", "FAILED")), 3)
    await store(list(stories(DISTINCT_LOGS // 5, ["retired"], ending="STOPPED")), sessions // 5)
    current = list(stories(DISTINCT_LOGS, ["support", "sales", "billing", "travel"]))
    await store(current, sessions - sessions // 5 - 3)
    await database.close()


async def figures(fleet: Fleet, client: AsyncClient) -> AsyncIterator[tuple[str, str]]:
    async def first_page(**filters: str) -> None:
        await anext(client.list_sessions(**filters), None)

    async def open_one() -> None:
        await client.get_session(oldest)
        await client.events(oldest)

    for name, filters in [
        ("the newest 100", {}),
        ("an agent that only the oldest 3 have", {"agent": "rare"}),
        ("a status that only the oldest 3 have", {"status": "failed"}),
        ("a user that only the oldest 3 have", {"user": "rare"}),
        ("an agent that only the oldest fifth have", {"agent": "retired"}),
        (
            "a common agent and status that none has both of",
            {"agent": "retired", "status": "completed"},
        ),
    ]:
        yield f"Listing {name}", await timed(lambda f=filters: first_page(**f), REPEATS)
    oldest = (await anext(client.list_sessions(user="rare"))).id
    assert not (await client.replay(oldest)).divergence
    yield "Opening the oldest: `get_session` and `events`", await timed(open_one, REPEATS)

    agents = (await client.get_stats()).agents
    runs, calls = sum(each.runs for each in agents), sum(each.calls.count for each in agents)
    ((logged,),) = await fleet.sql("SELECT count(*) FROM events WHERE kind = 'call_ended'")
    assert calls == logged
    before = descendants_cpu_s(excluded=())
    yield f"A day's stats: {runs:,} runs, {calls:,} calls", await timed(client.get_stats, REPEATS)
    used = (descendants_cpu_s(excluded=()) - before) / REPEATS
    yield "The same: mean CPU of Postgres and the coordinator", f"{used * 1000:,.0f} ms"
    yield "The same of one agent", await timed(lambda: client.get_stats(agent="sales"))
    yield "`toolrail stats`", await timed(lambda: fleet.toolrail("stats"))
    await fleet.sql(
        "UPDATE sessions SET tallied = 0 WHERE id IN (SELECT id FROM sessions LIMIT 1000)"
    )
    database = Database(fleet.postgres.url)
    yield "Migrating: tallying 1,000 stored sessions", await timed(lambda: catch_up(database), 1)
    await database.close()
    ((tallies, events),) = await fleet.sql(
        "SELECT pg_total_relation_size('tallies'), pg_total_relation_size('events')"
    )
    yield "Bytes of tallies for each byte of logs", f"{tallies / events:.3f}"


async def main(sessions: int) -> None:
    print(f"| With {sessions:,} sessions | Median |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            await fill(fleet.postgres.url, sessions)
            await fleet.sql("ANALYZE")  # as autovacuum would within a minute
            await fleet.start(workers=0)
            async for name, figure in figures(fleet, fleet.client()):
                print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000, help="(default: 100,000)")
    asyncio.run(main(parser.parse_args().sessions))
