"""The checks. Cases that are compared take turns, or run together, so drift falls on both."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from statistics import median

from benchmarks import journal
from benchmarks.scale import copies
from benchmarks.scale.stacks import Stack
from benchmarks.spec import Spec
from benchmarks.workloads import Metrics, at_once
from tests.rig.fleet import until

Figures = AsyncIterator[tuple[str, str, str]]
"""What was measured, the figure, and the goal."""

FEW, MANY = 64, 2000
WAITING, EVENTS = 100_000, 1_000_000
_SETTLING_SECONDS, _IDLE_SECONDS = 5, 10
_BUSY = Spec(calls=4)
_SLOW_MS, _PROCESSES = 500, 16


async def idle(stack: Stack) -> Figures:
    (percent,) = await _idle_percent(stack)
    yield "An idle stack's CPU", f"{percent:.1f}% of a core", "under 3%"


async def history(small: Stack, grown: Stack) -> Figures:
    """`grown` is filled while it runs, with the plans that it made when its tables were tiny."""
    both = small, grown
    for stack in both:
        await stack.sql("ALTER SYSTEM SET autovacuum = off")  # or it would choose when plans change
        await stack.sql("SELECT pg_reload_conf()")
        await stack.sql("VACUUM ANALYZE")
    await _cost_in_turns(*(partial(at_once, each.subject, _BUSY, FEW) for each in both), turns=2)

    before = grown.coordinator_mb()
    await copies.add_waiting(grown, WAITING)
    await copies.add_ended(grown, EVENTS)
    await grown.sql("CHECKPOINT")
    waiting = f"{await grown.count('sessions WHERE asked IS NOT NULL'):,} waiting sessions"
    events = f"{await grown.count('events'):,} events"

    async def compare(when: str) -> Figures:
        percents = _pair(*await _idle_percent(*both), "{:.1f}%")
        yield f"Idle CPU with none and with {waiting}, {when}", percents, "flat"
        loads = (partial(at_once, each.subject, _BUSY, FEW) for each in both)
        costs = _pair(*await _cost_in_turns(*loads, turns=9), "{:.2f} ms")
        yield f"CPU a call with a new database and with {events}, {when}", costs, "flat"

    await asyncio.sleep(_SETTLING_SECONDS)
    memory = _pair(before, grown.coordinator_mb(), "{:.0f} MB")
    yield f"A coordinator's memory before and after {waiting}", memory, "flat"
    async for figure in compare("just filled"):
        yield figure
    for stack in both:
        await stack.sql("VACUUM ANALYZE")
    async for figure in compare("after a vacuum"):
        yield figure
    await copies.approve_a_copy(grown)


async def crowd(stack: Stack) -> Figures:
    async def few() -> Metrics:
        """In waves, since one is over too soon to compare."""
        (cost,) = await _cost_in_turns(partial(at_once, stack.subject, _BUSY, FEW), turns=5)
        return {"cpu_ms_per_call": cost}

    costs = await _cost_in_turns(few, partial(at_once, stack.subject, _BUSY, MANY), turns=2)
    name = f"CPU a call with {FEW} and with {MANY:,} sessions at once"
    yield name, _pair(*costs, "{:.2f} ms"), "flat"


async def memory(stack: Stack) -> Figures:
    """Each run is in a call, with a client waiting for it."""
    specs = [Spec(session=str(n), tool="lengthy", sleep_ms=(600_000,)) for n in range(MANY)]
    ran = journal.counts().total()
    runs = asyncio.gather(*(stack.client.run("lengthy", each.prompt()) for each in specs))
    await until(lambda: runs.done() or journal.counts().total() == ran + MANY, seconds=300)
    if runs.done():
        raise ValueError("the runs ended before all were in progress") from runs.exception()
    used = f"{stack.coordinator_mb():.0f} MB"
    runs.cancel()
    await asyncio.gather(runs, return_exceptions=True)
    yield f"A coordinator's memory with {MANY:,} runs in progress", used, "under 1,000 MB"


async def workers(stack: Stack) -> Figures:
    rates: dict[int, float] = {}
    for count, added in ((1, 0), (2, 1), (4, 2)):
        await asyncio.gather(*(stack.add_worker() for _ in range(added)))
        rates[count] = await _steady_rate(stack, _PROCESSES * count)
        name = f"Calls a second of a {_SLOW_MS} ms `def` tool, workers: {count}"
        yield name, f"{rates[count]:.1f} ({rates[count] / rates[1]:.2f}x)", f"{count}x"


async def _steady_rate(stack: Stack, processes: int) -> float:
    """With twice as many sessions as processes, once these are forked and before any is idle."""
    ran = journal.counts().total()

    async def when_each_has_begun(calls: int) -> float:
        await until(lambda: journal.counts().total() >= ran + calls * processes, seconds=120)
        return time.monotonic()

    spec = Spec(rounds=8, tool="write", sleep_ms=(_SLOW_MS,))
    first, last = 4, 12
    _, began, ended = await asyncio.gather(
        at_once(stack.subject, spec, 2 * processes), *map(when_each_has_begun, (first, last))
    )
    return (last - first) * processes / (ended - began)


async def _idle_percent(*stacks: Stack) -> list[float]:
    """Of a core, for each, over the same seconds."""
    await asyncio.sleep(_SETTLING_SECONDS)
    before, began = [each.cpu_s() for each in stacks], time.monotonic()
    await asyncio.sleep(_IDLE_SECONDS)
    scale = 100 / (time.monotonic() - began)
    return [(each.cpu_s() - used) * scale for each, used in zip(stacks, before, strict=True)]


async def _cost_in_turns(*loads: Callable[[], Awaitable[Metrics]], turns: int) -> list[float]:
    """The median CPU ms a call of each."""
    costs = [[(await load())["cpu_ms_per_call"] for load in loads] for _ in range(turns)]
    return [median(each) for each in zip(*costs, strict=True)]


def _pair(first: float, second: float, form: str) -> str:
    return f"{form.format(first)}, {form.format(second)} ({second / first:.2f}x)"
