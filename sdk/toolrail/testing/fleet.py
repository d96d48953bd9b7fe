"""One session and those of its sub-agents, each driven in this process."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from toolrail.testing.attempts import LocalAttempts, LocalWorker
from toolrail.testing.model import ScriptedModel
from toolrail.v1.event_pb2 import CallProgress, Event
from toolrail_coordinator.core.catalog import Catalog
from toolrail_coordinator.in_memory import InMemory


@dataclass
class _Member:
    memory: InMemory
    attempts: LocalAttempts
    task: asyncio.Task[None] | None = None


class LocalFleet:
    def __init__(self, catalog: Catalog, worker: LocalWorker) -> None:
        self.model = ScriptedModel()
        self._catalog, self._worker = catalog, worker
        self._members: dict[str, _Member] = {}

    def __getitem__(self, session_id: str) -> InMemory:
        return self._members[session_id].memory

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._members

    def start(self, session_id: str, first: Event, context: str | None) -> None:
        memory = InMemory("default", session_id)
        memory.log.append(first)
        self._members[session_id] = _Member(
            memory, LocalAttempts(self._worker, memory.log, context)
        )
        self._wake(self._members[session_id])

    def post(self, session_id: str, command: Event, context: str | None = "") -> None:
        self[session_id].post(command, context)
        self._wake(self._members[session_id])

    async def start_child(self, tenant: str, first: Event, context: str | None) -> None:
        if first.run_started.run_id not in self:
            self.start(first.run_started.run_id, first, context)

    async def tell(self, tenant: str, session_id: str, command: Event) -> None:
        self.post(session_id, command)

    async def follow(self, session_id: str, then: Callable[[CallProgress], None]) -> None:
        await asyncio.Future()  # the test has all progress from the worker that they share

    async def rest(self) -> None:
        """Wait until every session has ended or waits for a person. Raise what any one raises."""
        while tasks := self._tasks():
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for member in self._members.values():
                if member.task and member.task.done():
                    task, member.task = member.task, None
                    if error := task.exception():
                        await self.stop()
                        raise _first_of(error)

    async def stop(self) -> None:
        for task in (tasks := self._tasks()):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for member in self._members.values():
            member.task = None

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [each.task for each in self._members.values() if each.task]

    def _wake(self, member: _Member) -> None:
        if not member.task or (member.task.done() and not member.task.exception()):
            member.task = asyncio.create_task(self._drive(member))

    async def _drive(self, member: _Member) -> None:
        await member.memory.drive(self._catalog, self._model, member.attempts, self)

    async def _model(self, name: str) -> ScriptedModel:
        return self.model


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
