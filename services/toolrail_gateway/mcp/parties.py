"""Calls that go as one batch. Each still has its own progress, result and cancel."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from toolrail.batches import Batch, ExecuteOptions
from toolrail.errors import RequestError
from toolrail.lifetime import background
from toolrail.requesting import as_json
from toolrail.telemetry import request_traceparent
from toolrail.telling import awaited
from toolrail.v1.event_pb2 import CallProgress, Event
from toolrail.views import Call, Run
from toolrail_gateway.callers import Caller
from toolrail_gateway.tracing import trace_together

Report = Callable[[float, float | None, str | None], Awaitable[None]]

_LEAST_PROGRESS = 1e-6
_RECORDING_SECONDS = 0.02
"""A batch's calls get their numbers a moment after it is accepted."""
_MOST_MEMBERS = 64
_MOST_CHARACTERS = 2**20
"""Of arguments, so that calls which each fit in a request never fail together."""


@dataclass(eq=False)
class Member:
    caller: Caller
    key: str
    """The id of the caller's key."""
    options: ExecuteOptions
    name: str
    arguments: object
    report: Report | None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    ended: asyncio.Future[Call] = field(default_factory=asyncio.Future)
    traceparent: str = field(default_factory=request_traceparent.get)
    _progress: float = -_LEAST_PROGRESS

    def __post_init__(self) -> None:
        self.size = len(as_json("`arguments`", self.arguments))

    @property
    def may_share(self) -> bool:
        """An agent's limits are for a batch, and must not fall on calls that came apart."""
        return bool(self.options["conversation"]) and not self.options["agent"]

    async def tell(self, progress: CallProgress) -> None:
        """MCP wants each report to be further on than the last, though a retry starts again."""
        if self.report and not self.ended.done():
            self._progress = max(progress.fraction, self._progress + _LEAST_PROGRESS)
            total = max(1, self._progress) if progress.HasField("fraction") else None
            await self.report(self._progress, total, progress.message or None)

    def end(self, outcome: Call | Exception) -> None:
        if self.ended.done():
            return
        if isinstance(outcome, Exception):
            self.ended.set_exception(outcome)
        else:
            self.ended.set_result(outcome)


class Party:
    def __init__(self) -> None:
        self.members: list[Member] = []
        """Those that have not left."""
        self._sent: dict[str, Member] = {}
        self._batch: Batch | None = None
        self._is_answered = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def takes(self, member: Member) -> bool:
        first, size = self.members[0], sum(each.size for each in self.members)
        is_alike = (member.key, member.options) == (first.key, first.options)
        has_room = len(self.members) < _MOST_MEMBERS and size + member.size <= _MOST_CHARACTERS
        return member.may_share and is_alike and has_room and not self._sent

    def start_in(self, seconds: float) -> None:
        self._task = asyncio.create_task(self._see_through(seconds))

    def leave(self, member: Member) -> None:
        self.members.remove(member)
        if self._task and not self.members:
            self._task.cancel()

    async def batch_with(self, member: Member) -> Batch | None:
        """None if its call has not been sent, or the batch was refused."""
        if member.id not in self._sent:
            return None
        await self._is_answered.wait()
        return self._batch

    async def cancel(self, member: Member, batch: Batch) -> None:
        if len(self._sent) == 1:
            await member.caller.cancel(batch)
            return
        while not (calls := (await member.caller.get_run(batch.session_id, run_id=batch.id)).calls):
            await asyncio.sleep(_RECORDING_SECONDS)
        (own,) = (each for each in calls if each.proto.call.id == member.id)
        await member.caller.cancel_call(batch, own.number)

    async def _see_through(self, after_seconds: float) -> None:
        await asyncio.sleep(after_seconds)
        self._sent = {each.id: each for each in self.members}
        trace_together([each.traceparent for each in self.members])
        try:
            for call in await self._run(list(self.members)):
                self._sent[call.proto.call.id].end(call)
        except Exception as error:
            for member in self.members:
                member.end(error)

    async def _run(self, sent: list[Member]) -> list[Call]:
        caller = sent[0].caller
        calls = [
            {"type": "tool_use", "id": e.id, "name": e.name, "input": e.arguments} for e in sent
        ]
        try:
            batch = self._batch = await caller.start_batch(calls, **sent[0].options)
        finally:
            self._is_answered.set()
        is_followed = len(sent) > 1 or sent[0].report
        async with background(self._follow(caller, batch)) if is_followed else nullcontext():
            return (await caller.finish(batch, wait_for_people=True)).calls

    async def _tell_of_waiting(self, batch: Run) -> None:
        for call in batch.calls:
            # What a sub-agent waits for is a call of another session.
            is_below = call.child_session_id and not call.proto.ended
            own = [e for e in batch.pending if e == call or (is_below and e not in batch.calls)]
            if own:
                message = " ".join(map(awaited, own))
                await self._sent[call.proto.call.id].tell(CallProgress(message=message))

    async def _follow(self, caller: Caller, batch: Batch) -> None:
        """For progress and waits, and so that no result waits for a slower call's."""
        numbered: dict[int, Member] = {}

        async def take(event: Event) -> None:
            for made in event.model_replied.calls:
                if member := self._sent.get(made.id):
                    numbered[made.number] = member
            if member := numbered.get(event.call_progress.call):
                await member.tell(event.call_progress)
            if numbered and event.HasField("run_waiting"):
                await self._tell_of_waiting(await caller.get_run(batch.session_id, run_id=batch.id))
            if member := numbered.get(number := event.call_ended.call):
                member.end(await caller.get_call(batch.session_id, number))

        with suppress(RequestError):  # the results do not depend on it
            so_far = (await caller.get_excerpt(batch.session_id)).events
            for event in so_far:
                await take(event)
            async for event in caller.watch(batch.session_id, after=so_far[-1].number, follow=True):
                await take(event)
