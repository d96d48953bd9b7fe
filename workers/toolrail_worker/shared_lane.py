"""The shared lane, as the worker runs it: feeding its process, and explaining its death."""

import asyncio
import logging
import signal
import time
from collections import Counter
from typing import NoReturn

from toolrail.transport import KILL_SECONDS
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.runner_pb2 import Exit, ToRunner
from toolrail.v1.transport_pb2 import Checkpoint
from toolrail_worker import outcomes
from toolrail_worker.held import Held, OnEnd, OnNotice, OnTurn
from toolrail_worker.pools import Pool
from toolrail_worker.processes import Runner, describe

_STRIKES = 3

logger = logging.getLogger(__name__)


class SharedLane:
    """One pool's one process, replaced when it dies."""

    def __init__(self, pool: Pool, on_turn: OnTurn, on_end: OnEnd, on_notice: OnNotice) -> None:
        self.unfit: set[str] = set()
        """Tools that have harmed the process, and so run isolated."""
        self._strikes: Counter[str] = Counter()
        self._pool = pool
        self._on_turn, self._on_end, self._on_notice = on_turn, on_end, on_notice
        self._runner: Runner | None = None
        self._backlog: dict[Held, None] = {}
        self._running: dict[bytes, Held] = {}
        self._outgoing: ToRunner | None = None

    async def run(self) -> NoReturn:
        while True:
            if not (runner := await self._pool.grow()):
                continue
            self._runner = runner
            backlog, self._backlog = self._backlog, {}
            for held in backlog:
                self._on_turn(held)
            while message := await runner.receive():
                if message.HasField("notice"):
                    self._on_notice(message.notice)
                if message.HasField("listing"):
                    self._pool.relist(message.listing.tools)
                for finished in message.finished:
                    held = self._running.pop(finished.token)
                    was_stopped = finished.outcome.ending == pb.ENDING_STOPPED
                    self._on_end(held, (was_stopped and held.verdict) or finished.outcome)
            self._runner = self._outgoing = None
            self._pool.remove(runner)
            self._explain(await runner.exit)

    def submit(self, held: Held) -> None:
        if self._runner:
            self._on_turn(held)
        else:
            self._backlog[held] = None

    def start(self, held: Held) -> bool:
        if self._runner:
            self._running[held.token] = held
            held.start(self._message())
        return self._runner is not None

    def withdraw(self, held: Held) -> None:
        self._backlog.pop(held, None)

    def kill(self, held: Held, verdict: pb.Outcome) -> None:
        if self._runner and not held.verdict:
            self._message().stop.append(held.token)
        held.verdict = held.verdict or verdict

    def acknowledge(self, held: Held, saved: Checkpoint) -> None:
        if self._runner:
            self._message().saved.append(saved)

    def enforce_deadlines(self) -> None:
        """The runner does this itself, unless a tool has switched its timer off."""
        overdue = time.monotonic() - KILL_SECONDS
        if self._runner and any(held.deadline < overdue for held in self._running.values()):
            self._runner.kill()

    def banish(self, tool: str) -> None:
        if tool not in self.unfit:
            self.unfit.add(tool)
            logger.warning(
                "Tool %r blocked, crashed or outlived its cancel in the shared process, so it runs "
                "isolated from now on. Fix it, or declare it with isolated=True.",
                tool,
            )

    def _message(self) -> ToRunner:
        if self._outgoing is None:
            self._outgoing = ToRunner()
            asyncio.get_running_loop().call_soon(self._flush)
        return self._outgoing

    def _flush(self) -> None:
        if self._runner and self._outgoing:
            self._runner.send(self._outgoing)
        self._outgoing = None

    def _explain(self, exit_: Exit) -> None:
        running, self._running = self._running, {}
        suspects = [running[token] for token in {exit_.on_loop, exit_.in_thread} & running.keys()]
        was_stuck = exit_.status == -signal.SIGALRM
        if was_stuck and len(suspects) == 1 and exit_.on_loop:
            self.banish(suspects[0].tool.name)
        elif was_stuck:  # a thread may be innocent, so it takes a pattern
            for tool in {held.tool.name for held in suspects}:
                self._strikes[tool] += 1
                if self._strikes[tool] >= _STRIKES:
                    self.banish(tool)
        for held in running.values():
            if held.verdict:
                outcome = held.verdict
            elif held not in suspects:
                outcome = outcomes.displaced()
            elif was_stuck and len(suspects) == 1 and time.monotonic() >= held.deadline:
                outcome = outcomes.timed_out(held.attempt)
            else:
                cause = "its event loop was blocked" if was_stuck else describe(exit_)
                outcome = pb.Outcome(ending=pb.ENDING_EVICTED, cause=cause)
            self._on_end(held, outcome)
