"""Running a session's attempts as a worker would, but in this process and with no timeouts."""

import inspect
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolrail.hosts import DONE, LocalHost
from toolrail.testing.resources import Blocking, LocalResources
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.runner_pb2 import Job
from toolrail.v1.transport_pb2 import Attempt
from toolrail_coordinator.core import results
from toolrail_coordinator.core.attempting import attempt_at
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.store.log import Log
from toolrail_coordinator.surroundings import Attempter
from toolrail_worker.runner.app import App
from toolrail_worker.runner.execution import Execution, ExitError

_HERE = "this process"


class Timeout(BaseException):
    """Raise it from a mock, and the attempt ends as if it had been killed at its deadline."""


class Crash(BaseException):
    """Raise it from a mock, and the attempt ends as if its process had died."""


@dataclass
class LocalWorker:
    """What a session shares with its sub-agents."""

    app: App
    resources: LocalResources
    blocking: Blocking
    raises_errors: bool
    contents: dict[str, bytes] = field(default_factory=dict)
    on_progress: Callable[[pb.CallProgress], None] = lambda _: None
    prepare: Callable[[Attempt], None] = lambda _: None


class LocalAttempts(Attempter):
    def __init__(self, worker: LocalWorker, log: Log, context: str | None) -> None:
        super().__init__(log.session, context)
        self._worker, self._log = worker, log

    async def run(self, call: Call) -> None:
        if call.open_attempt:  # a cancel has ended the task that ran it
            outcome = pb.Outcome(ending=pb.ENDING_STOPPED, cause="it was cancelled")
        else:
            self._log.append(results.send(call, token := os.urandom(8)))
            if call.needs_grant and (granted := results.grant(call, _HERE, b"")):
                self._log.append(granted)
            outcome = await self._attempt(call, token)
        self._log.append(results.settle(call, outcome))

    async def _attempt(self, call: Call, token: bytes) -> pb.Outcome:
        worker, tool = self._worker, self._worker.app.tools[call.tool.name]
        worker.prepare(attempt := attempt_at(self._session, call, token, self.context))
        resources = await worker.resources.of(tool)
        job = Job(tool=tool.name, attempt=attempt, deadline=time.monotonic() + call.timeout_seconds)
        host = _Host(worker, partial(self._save, call, token))
        execution = Execution(job, worker.app, resources, host)
        try:
            value = await worker.blocking(execution.call)
            finished = execution.returned(await value if inspect.isawaitable(value) else value)
        except Timeout:
            cause = f"it took more than {call.timeout_seconds:g} s"
            finished = execution.ended(pb.Outcome(ending=pb.ENDING_TIMED_OUT, cause=cause))
        except Crash:
            finished = execution.ended(
                pb.Outcome(ending=pb.ENDING_CRASHED, cause="its process died")
            )
        except SystemExit as error:  # it would end the test, or the command, with its own status
            if worker.raises_errors:
                raise ExitError(f"The tool called sys.exit({error.code!r}).") from error
            finished = execution.raised(error)
        except Exception as error:
            finished = execution.raised(error)
            if worker.raises_errors and finished.outcome.ending == pb.ENDING_RAISED:
                raise
        return finished.outcome

    def _save(self, call: Call, token: bytes, value: str) -> None:
        if saved := results.save(call, token, value):
            self._log.append(saved)


class _Host(LocalHost):
    def __init__(self, worker: LocalWorker, save: Callable[[str], Any]) -> None:
        super().__init__(worker.contents)
        self._on_progress, self._save = worker.on_progress, save

    def progress(self, progress: pb.CallProgress) -> None:
        self._on_progress(progress)

    def checkpoint(self, value: str) -> Awaitable[None]:
        self._save(value)
        return DONE
