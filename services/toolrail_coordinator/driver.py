"""The agent loop: ask the core what is next, make it so, and append what happened.

There is one driver for each session that this coordinator owns. It keeps nothing that the log does
not, so it may be cancelled at any `await`, and another can carry on from the last commit.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping
from functools import partial
from typing import assert_never

from toolrail.v1 import catalog_pb2 as catalog
from toolrail_coordinator.alarm import Alarm
from toolrail_coordinator.attempts import Attempts
from toolrail_coordinator.core import paging, results
from toolrail_coordinator.core.asking import AskModel
from toolrail_coordinator.core.commands import accept
from toolrail_coordinator.core.decide import Record, Rest, RunCalls, alarm, decide
from toolrail_coordinator.core.endings import CheckAnswer
from toolrail_coordinator.core.runs import Call, is_firm
from toolrail_coordinator.family import Family, Sessions
from toolrail_coordinator.in_view import InView
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.steps import Steps
from toolrail_coordinator.store.database import StoreError
from toolrail_coordinator.store.log import LeaseLostError, Log

Work = Callable[[], Awaitable[None]]

_MODEL = "model"


class Driver:
    def __init__(self, parts: Parts, sessions: Sessions, log: Log, context: str | None) -> None:
        self.log = log
        self.attempts = Attempts(parts, log, context)
        self._wake = asyncio.Event()
        self._in_view = InView(parts.catalogs, log, self._wake.set)
        self.steps = Steps(parts, log, self.attempts, self._in_view)
        self._family = Family(sessions, parts.sealer, log, self.attempts)
        self._parts = parts
        self._group = asyncio.TaskGroup()
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._nudged = False
        self._alarm = Alarm(self._wake.set)

    async def drive(self) -> None:
        """Return when the session rests and is released, or raise if it has a new owner."""
        try:
            async with self._group:
                while not await self._turn():
                    pass
        finally:
            self._alarm.set(math.inf)
            self.attempts.disown()

    def nudge(self) -> None:
        """There may be something in the inbox."""
        self._nudged = True
        self._wake.set()

    async def _turn(self) -> bool:
        log = self.log
        if self._nudged or log.inbox_posted > log.inbox_read:
            await self._read_inbox()
        if log.lost:
            raise LeaseLostError

        now = time.time()
        while isinstance(next_ := decide(log.session, now), Record):
            self._drop_request()
            log.append(next_.event)
        if self._family.owes_report:
            await self._family.report()
            return False

        match next_:
            case AskModel(after_seconds, use_fallback):
                ask = partial(self.steps.ask_model, after_seconds, use_fallback)
                self._keep_doing({_MODEL: ask})
            case CheckAnswer(answer):
                self._keep_doing({_MODEL: partial(self.steps.check_answer, answer)})
            case RunCalls(calls):
                self._keep_doing({_key(call): partial(self._run_call, call) for call in calls})
            case Rest():
                self._keep_doing({})
                return await log.release()
            case _:
                assert_never(next_)
        self._alarm.set(alarm(log.session, now))
        await self._wake.wait()
        self._wake.clear()
        return False

    async def _run_call(self, call: Call) -> None:
        match call.tool.built_in:
            case catalog.BUILT_IN_SUB_AGENT:
                await self._family.run_child(call)
            case catalog.BUILT_IN_READ_RESULT:
                self.log.append(results.settle(call, paging.read(self.log.session, call)))
            case catalog.BUILT_IN_SEARCH_TOOLS:
                self._in_view.search(call)
            case _:
                await self.attempts.run(call)

    def _drop_request(self) -> None:
        """A reply to the old prompt must not follow what is about to be recorded."""
        if task := self._tasks.pop(_MODEL, None):
            task.cancel()
            self.attempts.discard_early()

    def _keep_doing(self, wanted: Mapping[Hashable, Work]) -> None:
        """Start the work that is wanted and not under way, and cancel the rest."""
        for key in self._tasks.keys() - wanted.keys():
            self._tasks.pop(key).cancel()
        for key, work in wanted.items():
            if key not in self._tasks:
                self._tasks[key] = self._group.create_task(self._do(key, work))

    async def _do(self, key: Hashable, work: Work) -> None:
        await work()
        del self._tasks[key]
        self._wake.set()

    async def _read_inbox(self) -> None:
        self._nudged = False
        log, parts = self.log, self._parts
        while True:
            try:
                letters = await log.read_inbox(parts.database)
                break
            except StoreError:
                await asyncio.sleep(0.2)
        for command, sealed_context in letters:
            if command.input_queued.input.context_names:
                self.attempts.replace_context(parts.sealer.open(log.session.id, sealed_context))
            if event := accept(log.session, command, time.time()):
                log.append(event)


def _key(call: Call) -> Hashable:
    """Each cancel changes it, so the call's task starts afresh and sees that."""
    return call, bool(call.cancelled), is_firm(call.cancelled)
