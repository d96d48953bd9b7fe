"""The workloads. A round is the time from one model request to the next, on the model's clock."""

import asyncio
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from benchmarks import journal
from benchmarks.answers import verify
from benchmarks.spec import Spec
from benchmarks.systems import SYSTEMS, TOOLRAIL, Converse

Metrics = dict[str, float]


@dataclass(frozen=True)
class Subject:
    """A running system, and the meters on it."""

    converse: Converse
    stored_bytes: Callable[[], int]
    servers_cpu_s: Callable[[], float]


@dataclass(frozen=True)
class Session:
    spec: Spec
    answer: str
    wall_ms: float


async def session(subject: Subject, spec: Spec) -> Session:
    spec = replace(spec, session=uuid.uuid4().hex[:12])
    start = time.monotonic()
    answer = await subject.converse(spec)
    return Session(spec, answer, (time.monotonic() - start) * 1000)


def checked_rounds(sessions: list[Session]) -> list[float]:
    """Every round's ms, in order, once every session has passed the check."""
    ran = journal.counts()
    return [ms for each in sessions for ms in verify(each.spec, each.answer, ran)]


async def until_quiet(cpu_s: Callable[[], float]) -> None:
    """Servers go on starting after they first answer, which is no part of any workload."""
    used = math.inf
    while used > 0.25:
        before = cpu_s()
        await asyncio.sleep(1)
        used = cpu_s() - before


async def warm_up(subject: Subject, tool: str) -> None:
    checked_rounds([await session(subject, Spec(rounds=2, calls=2, tool=tool)) for _ in range(3)])


async def step(subject: Subject, tool: str = "work") -> Metrics:
    sessions = [await session(subject, Spec(rounds=5, tool=tool)) for _ in range(40)]
    rounds = sorted(checked_rounds(sessions))
    return {
        "p50_ms": median(rounds),
        "p99_ms": rounds[math.ceil(0.99 * len(rounds)) - 1],
        "session_ms": median(each.wall_ms for each in sessions),
    }


async def fanout(subject: Subject) -> Metrics:
    sessions = [await session(subject, Spec(calls=16, sleep_ms=(200,))) for _ in range(7)]
    return {
        "round_over_200_ms": median(checked_rounds(sessions)) - 200,
        "session_over_200_ms": median(each.wall_ms for each in sessions) - 200,
    }


async def throughput(subject: Subject, tool: str = "work") -> Metrics:
    await at_once(subject, Spec(tool=tool), 64)  # fills the pools
    return await at_once(subject, Spec(rounds=5, calls=4, tool=tool), 64)


async def at_once(subject: Subject, spec: Spec, count: int) -> Metrics:
    """The rate and the cost of calls, with this many sessions started together."""
    # In this order, so that reading the servers' CPU is not charged to the client.
    servers, client, start = subject.servers_cpu_s(), time.process_time(), time.monotonic()
    sessions = await asyncio.gather(*(session(subject, spec) for _ in range(count)))
    wall, client = time.monotonic() - start, time.process_time() - client
    servers = subject.servers_cpu_s() - servers
    checked_rounds(sessions)
    calls = len(sessions) * spec.rounds * spec.calls
    return {
        "calls_per_s": calls / wall,
        "cpu_ms_per_call": (client + servers) * 1000 / calls,
        "servers_cpu_ms_per_call": servers * 1000 / calls,
    }


async def long(subject: Subject) -> Metrics:
    before = subject.stored_bytes()
    only = await session(subject, Spec(rounds=200, result_bytes=2048))
    rounds = checked_rounds([only])
    return {
        "round_10_ms": median(rounds[5:14]),
        "round_200_ms": median(rounds[-9:]),
        "wall_ms": only.wall_ms,
        "stored_bytes": subject.stored_bytes() - before,
    }


async def overlap(subject: Subject) -> Metrics:
    spec = Spec(rounds=3, calls=4, decode_ms=150, sleep_ms=(600, 450, 300, 150))
    only = await session(subject, spec)
    checked_rounds([only])
    return {"wall_ms": only.wall_ms}


WORKLOADS: dict[str, Callable[[Subject], Awaitable[Metrics]]] = {
    "step": step,
    "fanout": fanout,
    "throughput": throughput,
    "long": long,
    "overlap": overlap,
    "step:write": partial(step, tool="write"),
    "throughput:write": partial(throughput, tool="write"),
}


def as_run_by(system: str, workload: str) -> str:
    """Only Toolrail tells a write from a read: for the others, the ordinary workload stands in."""
    return workload if SYSTEMS[system].driver == TOOLRAIL else workload.removesuffix(":write")
