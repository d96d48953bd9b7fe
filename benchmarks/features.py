"""Toolrail's own operations on small and large inputs. It uses the tests' deployment and model.

The scripted model runs in this process and parses every prompt, so its time is in each run's.
"""

import asyncio
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from statistics import median

from tests.rig.fleet import APP, Fleet, free_port, open_fleet
from tests.rig.model import call, script
from tests.rig.walking import small_model, walker
from toolrail import AsyncClient

REPEATS = 5
NARROW_APP = Path(__file__).with_name("narrow_app.py")
WIDE_APP = Path(__file__).with_name("wide_app.py")


async def timed(work: Callable[[], Awaitable[object]], repeats: int = REPEATS) -> str:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    return f"{median(times) * 1000:,.1f} ms"


async def runs(fleet: Fleet, client: AsyncClient) -> AsyncIterator[tuple[str, str]]:
    async def run(agent: str, text: str) -> None:
        done = await client.run(agent, text)
        assert done.status == "completed" and not any(each.error for each in done.calls)
        del fleet.model.requests[done.session_id]

    small = call("copy", text="x", times=1)
    for name, agent, calls in [
        ("no call", "narrow", []),
        ("1 call", "narrow", [small]),
        ("1 write with a key", "agent", [call("keyed_write", label="a")]),
    ]:
        text = script(*[calls] * bool(calls), text="Done.")
        yield f"A run with {name}", await timed(lambda a=agent, t=text: run(a, t))


async def reads(fleet: Fleet, client: AsyncClient) -> AsyncIterator[tuple[str, str]]:
    step = [call("copy", text="x", times=100)] * 16
    for steps in (1, 300):
        session = (await client.run("narrow", script(*[step] * steps, text="Done."))).session_id
        events = f"{len(await client.events(session)):,} events"
        del fleet.model.requests[session]
        for name, work in [
            ("`get_session`", lambda s=session: client.get_session(s)),
            ("`events`", lambda s=session: client.events(s)),
            ("`replay`", lambda s=session: client.replay(s)),
            ("`toolrail replay`", lambda s=session: fleet.toolrail("replay", s)),
            ("`toolrail sessions show`", lambda s=session: fleet.toolrail("sessions", "show", s)),
            ("A further run", lambda s=session: client.run("narrow", "Hi", session_id=s)),
        ]:
            yield f"{name}, {events}", await timed(work, 3)
    began = time.perf_counter()
    replayed = sum([(await client.replay(session)).events for _ in range(REPEATS)])
    yield "Exact replay, events a second", f"{replayed / (time.perf_counter() - began):,.0f}"


async def long_sessions(fleet: Fleet, client: AsyncClient) -> AsyncIterator[tuple[str, str]]:
    child = call("hand", task=script([call("read", label="a")], text="Done."))
    text = script([child] * 3, text="Done.")
    yield "A run with 3 sub-agents of 1 call each", await timed(lambda: client.run("boss", text))

    async def stored() -> int:
        """Less what earlier large results left in staging, which is vacuumed at any moment."""
        query = "SELECT pg_database_size(current_database()) - pg_total_relation_size('staged')"
        return (await fleet.sql(query))[0][0]

    before, walks = await stored(), []
    for _ in range(REPEATS):
        fleet.model.players["Walk."] = walker(500)
        run = await client.run("marathon", "Walk.")
        assert run.status == "completed"
        del fleet.model.requests[run.session_id]
        events = await client.events(run.session_id)
        walks.append([e.time.ToMicroseconds() for e in events if e.HasField("model_requested")])
    growth = (await stored() - before) / (REPEATS * 500 * 20_000)
    yield "500 steps of 20 KB on 8,000 tokens: bytes stored for each byte", f"{growth:.2f}"
    for first, last in [(21, 120), (401, 500)]:
        mean = median(asked[last] - asked[first - 1] for asked in walks) / 100_000
        yield f"The same: mean of steps {first} to {last}, summaries included", f"{mean:.1f} ms"


async def footprint(fleet: Fleet) -> AsyncIterator[tuple[str, str]]:
    yield "`toolrail --help`", await timed(lambda: fleet.toolrail("--help"))
    for start in ("first", "later"):
        port, began = free_port(), time.perf_counter()
        arguments = ["dev", APP, "--port", port, "--data-dir", fleet.folder / "dev"]
        dev = await fleet.spawn(arguments, database_url="", redis_url="").says("Serving ")
        yield (
            f"`toolrail dev` until it serves, {start} start",
            f"{time.perf_counter() - began:.1f} s",
        )
        dev.signal(signal.SIGINT)
        await dev.exit_status()


async def main() -> None:
    print("| Operation | Median |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            fleet.model.card["max_model_len"] = 10**7  # a summary would lose the script's place
            await fleet.start(**small_model(fleet))
            await fleet.worker(NARROW_APP)
            client = fleet.client()
            parts = [each(fleet, client) for each in (runs, reads, long_sessions)]
            for rows in (*parts, footprint(fleet)):
                async for name, figure in rows:
                    print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
