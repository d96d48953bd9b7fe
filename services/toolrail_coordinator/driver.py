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
from toolrail.v1.event_pb2 import CallProgress
from toolrail_coordinator.alarm import Alarm
from toolrail_coordinator.core import paging, results
from toolrail_coordinator.core.asking import AskModel
from toolrail_coordinator.core.batches import TakeBatch
from toolrail_coordinator.core.commands import accept
from toolrail_coordinator.core.decide import Next, Record, Rest, RunCalls, alarm, decide
from toolrail_coordinator.core.endings import CheckAnswer
from toolrail_coordinator.core.runs import Call, is_firm
from toolrail_coordinator.family import Family
from toolrail_coordinator.in_view import InView
from toolrail_coordinator.patience import patiently
from toolrail_coordinator.steps import Steps
from toolrail_coordinator.store.log import LeaseLostError, Log
from toolrail_coordinator.surroundings import Surroundings

Work = Callable[[], Awaitable[None]]

_MODEL = "model"


class Driver:
    def __init__(self, log: Log, surroundings: Surroundings) -> None:
        self.log = log
        self.attempts = surroundings.attempts
        self._wake = asyncio.Event()
        self._in_view = InView(surroundings.catalog, log, self._wake.set)
        self.steps = Steps(surroundings, log, self._in_view)
        sessions, on_progress = surroundings.sessions, surroundings.on_transient
        self._family = Family(sessions, log, self.attempts, on_progress) if sessions else None
        self._unread = surroundings.read_inbox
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

    def progress(self) -> list[CallProgress]:
        """The latest from each call that is under way."""
        below = self._family.progress.items() if self._family else ()
        return [*self.attempts.progress(), *(each for call, each in below if not call.result)]

    async def _turn(self) -> bool:
        log = self.log
        if self._nudged or log.inbox_posted > log.inbox_read:
            await self._read_inbox()
        if log.lost:
            raise LeaseLostError

        now = time.time()
        while isinstance(next_ := await self._decide(now), Record):
            self._drop_request()
            log.append(next_.event)
        if self._family and self._family.owes_report:
            await self._family.report()
            return False

        match next_:
            case AskModel(after_seconds, use_fallback):
                ask = partial(self.steps.ask_model, after_seconds, use_fallback)
                self._keep_doing({_MODEL: ask})
            case TakeBatch():
                await self._in_view.take_batch()
                return False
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

    async def _decide(self, now: float) -> Next:
        """If that takes a thread, a call may meanwhile have moved the log on."""
        session = self.log.session
        while True:
            head, next_ = session.head, await patiently(decide, session, now)
            if session.head == head:
                return next_

    async def _run_call(self, call: Call) -> None:
        match call.tool.built_in:
            case catalog.BUILT_IN_SUB_AGENT if self._family:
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
        for command, context in await self._unread():
            if command.input_queued.input.context_names:
                self.attempts.replace_context(context)
            if event := accept(self.log.session, command, time.time()):
                self.log.append(event)


def _key(call: Call) -> Hashable:
    """Each cancel changes it, so the call's task starts afresh and sees that."""
    return call, bool(call.cancelled), is_firm(call.cancelled)
