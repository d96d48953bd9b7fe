"""A runner in the isolated lane: one call at a time, under a timer that kills the process."""

import asyncio
import inspect
import io
import os
import signal
import socket
import threading
import time

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import EFFECT_WRITE
from toolrail.v1.runner_pb2 import Finished, FromRunner, Job, ToRunner
from toolrail_worker.frames import frame, read_frame
from toolrail_worker.runner import kernel
from toolrail_worker.runner.app import App
from toolrail_worker.runner.execution import Execution
from toolrail_worker.runner.hosts import IsolatedHost
from toolrail_worker.runner.leftovers import Leftovers
from toolrail_worker.runner.resources import Resources
from toolrail_worker.runner.tracing import within_trace_of


def serve(
    link: socket.socket, app: App, resources: Resources, loop: asyncio.AbstractEventLoop
) -> None:
    pid, leftovers = os.getpid(), Leftovers(loop)
    with link.makefile("rb") as stream:
        while (message := _next_message(stream, loop)) is not None:
            (job,) = ToRunner.FromString(message).start
            _arm(job)
            tool = app.tools[job.tool]
            leftovers.begin_call()
            host = IsolatedHost(job, link, stream)
            with within_trace_of(job.attempt):
                finished = _run(Execution(job, app, resources, host), loop)
            if os.getpid() != pid:  # the tool forked, and its child came back here
                os._exit(0)
            host.close()
            ending = finished.outcome.ending
            # When one part of a `gather` raises, the others would go on after the key is released.
            is_failed_write = ending != pb.ENDING_RETURNED and tool.spec.effect == EFFECT_WRITE
            is_spent = ending == pb.ENDING_CRASHED or (is_failed_write and leftovers.any())
            if not is_spent:
                kernel.stay_alive()
            answer = FromRunner(is_spent=is_spent)
            answer.finished.add().CopyFrom(finished)
            link.sendall(frame(answer))
            if is_spent:
                threading.Event().wait()  # for the worker's kill, or our own timer
            kernel.reap_orphans()


def _next_message(stream: io.BufferedReader, loop: asyncio.AbstractEventLoop) -> bytes | None:
    """The loop runs meanwhile, so that pools see their connections close and keep them alive."""
    loop.add_reader(stream, loop.stop)
    loop.run_forever()
    loop.remove_reader(stream)
    return read_frame(stream)


def _arm(job: Job) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # an earlier call may have changed it
    # Twice, because a pause between reading the clock and setting the timer would make it late.
    kernel.die_in(job.deadline - time.monotonic())
    kernel.die_in(remaining := job.deadline - time.monotonic())
    if remaining <= 0:
        signal.raise_signal(signal.SIGALRM)


def _run(execution: Execution, loop: asyncio.AbstractEventLoop) -> Finished:
    try:
        value = execution.call()
        if inspect.isawaitable(value):
            value = loop.run_until_complete(value)
    except BaseException as error:
        return execution.raised(error)
    return execution.returned(value)
