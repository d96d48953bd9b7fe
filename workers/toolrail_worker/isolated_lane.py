"""The isolated lane, as the worker runs it: a process for each attempt."""

import asyncio
import signal
import time
from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import NoReturn

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.runner_pb2 import Exit, ToRunner
from toolrail.v1.transport_pb2 import Checkpoint
from toolrail_worker import outcomes
from toolrail_worker.frames import Lane
from toolrail_worker.held import Held, OnEnd, OnNotice, OnTurn
from toolrail_worker.pools import Pool, Pools
from toolrail_worker.processes import Runner, describe


class IsolatedLane:
    """Processes are forked as they are needed, and tools take turns for them.

    Each pool may have one process. The rest of the worker's number go to whichever needs them.
    """

    def __init__(self, pools: Pools, on_turn: OnTurn, on_end: OnEnd, on_notice: OnNotice) -> None:
        self._pools = pools.in_lane(Lane.ISOLATED)
        self._pool_of = partial(pools.of, Lane.ISOLATED)
        self._size = pools.processes
        self._on_turn, self._on_end, self._on_notice = on_turn, on_end, on_notice
        self._backlog: dict[str, deque[Held]] = {}
        self._runners: dict[Held, Runner] = {}
        self._attempts: dict[Runner, Held] = {}
        self._timers: dict[Held, asyncio.TimerHandle] = {}
        self._short = asyncio.Event()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                for pool in self._pools:
                    while pool.may_grow and self._gets_another(pool):
                        tasks.create_task(self._keep(pool, pool.grow()))
                await self._short.wait()
                self._short.clear()

    def submit(self, held: Held) -> None:
        self._backlog.setdefault(held.tool.name, deque()).append(held)
        self._assign()

    def start(self, held: Held) -> bool:
        if held not in self._runners:  # it was parked, or its process died while it asked
            self.withdraw(held)
            if not self._reserve(held):
                return False
        held.start(message := ToRunner())
        self._runners[held].send(message)
        # The runner's own timer comes first. This one is for a tool that has switched that off.
        self._timers[held] = asyncio.get_running_loop().call_later(
            held.deadline + 0.02 - time.monotonic(),
            self.kill,
            held,
            outcomes.timed_out(held.attempt),
        )
        return True

    def withdraw(self, held: Held) -> None:
        """It will not start now: give its place or its process to another."""
        if held in self._runners:
            self._free(held)
        elif held in (line := self._backlog.get(held.tool.name, deque())):
            line.remove(held)
            if not line:
                del self._backlog[held.tool.name]

    def kill(self, held: Held, verdict: pb.Outcome) -> None:
        held.verdict = held.verdict or verdict
        self._runners[held].kill()

    def _gets_another(self, pool: Pool) -> bool:
        """A cheap pool keeps one process spare, so that no call waits for a fork."""
        lines = [line for line in self._backlog.values() if self._pool_of(line[0].tool) is pool]
        waiting = min(sum(map(len, lines)), self._size - len(self._runners))
        if not pool.size:
            return bool(pool.tools or lines)
        lack = waiting - len(pool.idle) - pool.opening
        if sum(max(each.size - 1, 0) for each in self._pools) < self._size - 1:
            return lack + bool(pool.is_cheap and pool.tools) > 0
        return lack > 0 and self._retire_one()

    def _retire_one(self) -> bool:
        if not (pools := [pool for pool in self._pools if pool.idle and len(pool.runners) > 1]):
            return False
        pool = max(pools, key=lambda each: each.is_cheap)
        pool.remove(runner := pool.idle[0])
        runner.retire()
        return True

    def acknowledge(self, held: Held, saved: Checkpoint) -> None:
        self._runners[held].send(ToRunner(saved=[saved]))

    def _assign(self) -> None:
        while tool := self._next_in_turn():
            line = self._backlog.pop(tool)
            held = line.popleft()
            if line:
                self._backlog[tool] = line
            self._reserve(held)
            self._on_turn(held)
        if any(self._pool_of(line[0].tool).may_grow for line in self._backlog.values()):
            self._short.set()

    def _next_in_turn(self) -> str | None:
        lines = self._backlog.items()
        return next((tool for tool, line in lines if self._has_room_for(line[0])), None)

    def _has_room_for(self, held: Held) -> bool:
        return len(self._runners) < self._size and bool(self._pool_of(held.tool).idle)

    def _reserve(self, held: Held) -> bool:
        if not self._has_room_for(held):
            return False
        pool = self._pool_of(held.tool)
        runner = self._runners[held] = pool.idle.pop()  # the last used has the warmest caches
        self._attempts[runner] = held
        if not pool.idle and pool.may_grow:
            self._short.set()
        return True

    def _free(self, held: Held) -> None:
        runner = self._runners.pop(held)
        del self._attempts[runner]
        if timer := self._timers.pop(held, None):
            timer.cancel()
        if not runner.is_doomed:
            self._pool_of(held.tool).idle.append(runner)
        asyncio.get_running_loop().call_soon(self._assign)

    async def _keep(self, pool: Pool, opening: Awaitable[Runner | None]) -> None:
        runner = await opening
        self._short.set()
        if runner is None:
            return
        pool.idle.append(runner)
        self._assign()
        while message := await runner.receive():
            if message.HasField("notice"):
                self._on_notice(message.notice)
                continue
            held, outcome = self._attempts[runner], message.finished[0].outcome
            if message.is_spent:  # it is reported once what it left running is dead
                held.verdict = outcome
                self.kill(held, outcome)
            else:
                self._free(held)
                self._on_end(held, outcome)
        if runner in pool.idle:
            pool.idle.remove(runner)
        exit_ = await runner.exit
        pool.remove(runner)  # only now is its memory free
        self._short.set()
        if last := self._attempts.get(runner):
            self._free(last)
            if last.started_ns:
                self._on_end(last, last.verdict or _own_fault(last, exit_))
            else:
                self.submit(last)


def _own_fault(held: Held, exit_: Exit) -> pb.Outcome:
    if exit_.status == -signal.SIGALRM and time.monotonic() >= held.deadline:
        return outcomes.timed_out(held.attempt)
    return pb.Outcome(ending=pb.ENDING_CRASHED, cause=describe(exit_))
