"""A runner in the shared lane: many repeatable async calls on one event loop.

A call that times out or is stopped is cancelled. If anything of it outlives a short grace, the
whole process dies with that call blamed, and the others run again.
"""

import asyncio
import math
import signal
import socket
import time
from dataclasses import dataclass

from toolrail.v1.catalog_pb2 import EFFECT_WRITE, Tool
from toolrail.v1.event_pb2 import ENDING_NOT_STARTED, ENDING_RETURNED, Outcome
from toolrail.v1.runner_pb2 import Finished, FromRunner, Job, Listing, ToRunner
from toolrail_worker import outcomes
from toolrail_worker.frames import await_frame, frame
from toolrail_worker.runner import kernel
from toolrail_worker.runner.app import App
from toolrail_worker.runner.execution import Execution
from toolrail_worker.runner.hosts import SharedHost
from toolrail_worker.runner.resources import Resources
from toolrail_worker.runner.scopes import Scope, current_scope
from toolrail_worker.runner.tracing import within_trace_of
from toolrail_worker.runner.watchful_loop import WatchfulLoop

GRACE_SECONDS = 0.25
_CHECK_SECONDS = 0.01
_FAIR_STALL = 0.1
"""A call that times out after losing this share of its time to others gets another attempt."""


@dataclass(slots=True)
class _Call:
    job: Job
    scope: Scope
    host: SharedHost
    execution: Execution
    task: asyncio.Task[None]
    timer: asyncio.TimerHandle
    stalled_before: float
    is_ending: bool = False


def serve(link: socket.socket, app: App, resources: Resources, loop: WatchfulLoop) -> None:
    loop.take_stock()
    loop.run_until_complete(_Runner(app, resources, loop).serve(link))


class _Runner:
    def __init__(self, app: App, resources: Resources, loop: WatchfulLoop) -> None:
        self._app = app
        self._resources = resources
        self._loop = loop
        self._calls: dict[bytes, _Call] = {}
        self._outgoing = FromRunner()

    async def serve(self, link: socket.socket) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=link)
        self._app.follow(self._resources, self._relist)
        while (body := await await_frame(reader)) is not None:
            message = ToRunner.FromString(body)
            for job in message.start:
                self._start(job)
            for saved in message.saved:
                if call := self._calls.get(saved.token):
                    call.host.on_saved(saved.serial)
            for token in message.stop:
                if call := self._calls.get(token):
                    self._cancel(call, outcomes.stopped())
        self._loop.relax()

    def _relist(self, tools: list[Tool]) -> None:
        self._writer.write(frame(FromRunner(listing=Listing(tools=tools))))

    def _start(self, job: Job) -> None:
        loop, token = self._loop, job.attempt.token
        if job.tool not in self._app.tools:  # an earlier runner's server listed it
            outcome = Outcome(ending=ENDING_NOT_STARTED, cause="its server is not answering")
            self._writer.write(frame(FromRunner(finished=[Finished(token=token, outcome=outcome)])))
            return
        loop.watch()
        scope = Scope(token, job.tool, job.deadline + GRACE_SECONDS)
        outside = current_scope.set(scope)
        with within_trace_of(job.attempt):
            task = loop.create_task(self._run(token))
        current_scope.reset(outside)
        timer = loop.call_at(job.deadline, self._time_out, token)
        host = SharedHost(job, scope, self._writer, loop)
        execution = Execution(job, self._app, self._resources, host)
        self._calls[token] = _Call(job, scope, host, execution, task, timer, loop.stalled)

    async def _run(self, token: bytes) -> None:
        call = self._calls[token]
        if time.monotonic() > call.job.deadline:  # it was held up, and its locks may be gone
            self._finish(call, call.execution.ended(outcomes.displaced()))
            return
        try:
            finished = call.execution.returned(await call.execution.call())
        except BaseException as error:
            finished = call.execution.raised(error)
        if call.is_ending:
            return
        call.scope.tasks.discard(call.task)
        if (
            finished.outcome.ending != ENDING_RETURNED
            and self._app.tools[call.job.tool].spec.effect == EFFECT_WRITE
            and (self._loop.is_busy_with(call.scope) or self._loop.may_be_busy_with(call.scope))
        ):
            # When one part of a `gather` raises, the others would go on after the key is released.
            self._wind_down(call, finished.outcome)
        else:
            self._finish(call, finished)

    def _time_out(self, token: bytes) -> None:
        call = self._calls[token]
        attempt = call.job.attempt
        lost_to_others = self._loop.stalled - call.stalled_before - call.scope.stalled
        is_fair = lost_to_others < _FAIR_STALL * attempt.timeout_seconds
        self._cancel(call, outcomes.timed_out(attempt) if is_fair else outcomes.displaced())

    def _cancel(self, call: _Call, outcome: Outcome) -> None:
        if not call.is_ending:
            call.task.cancel()
            self._wind_down(call, outcome)

    def _wind_down(self, call: _Call, outcome: Outcome) -> None:
        call.is_ending = True
        call.host.close()
        call.timer.cancel()
        call.scope.kill_at = time.monotonic() + GRACE_SECONDS
        self._loop.call_later(0.001, self._check, call, outcome, 1)

    def _check(self, call: _Call, outcome: Outcome, checks: int) -> None:
        is_busy = self._loop.is_busy_with(call.scope)
        if not (is_busy or self._loop.may_be_busy_with(call.scope)):
            self._finish(call, call.execution.ended(outcome))
        elif time.monotonic() < call.scope.kill_at or checks < 5:  # unwinding takes a few turns
            self._loop.call_later(_CHECK_SECONDS, self._check, call, outcome, checks + 1)
        else:
            self._flush()
            blame = self._loop.blame
            blame.set_in_thread(call.scope.token)
            if is_busy and call.task.cancelling():  # proof, where the rest is only suspicion
                blame.set_on_loop(call.scope.token)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGALRM)

    def _finish(self, call: _Call, finished: Finished) -> None:
        del self._calls[finished.token]
        call.host.close()
        call.timer.cancel()
        call.scope.kill_at = math.inf
        if not self._outgoing.finished:
            self._loop.call_soon(self._flush)
        self._outgoing.finished.add().CopyFrom(finished)

    def _flush(self) -> None:
        self._writer.write(frame(self._outgoing))
        self._outgoing = FromRunner()
        if not self._calls:
            self._loop.relax()
            kernel.reap_orphans()
