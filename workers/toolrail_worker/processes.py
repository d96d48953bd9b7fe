"""The worker's handles on its nursery and runners."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import NoReturn

from toolrail.errors import DefinitionError, SetupError
from toolrail.logs import log_settings
from toolrail.v1.runner_pb2 import Exit, FromNursery, FromRunner, Needs, ToRunner
from toolrail_worker.contexts import Contexts
from toolrail_worker.frames import FORK, Lane, await_frame, frame
from toolrail_worker.printing import Printing
from toolrail_worker.runner.credentials import split_environment
from toolrail_worker.runner.sources import STANDBY_VARIABLE

_CLOSING_SECONDS = 5


class OpeningError(Exception):
    """A runner did not get its resources open. The `cause` is in words that the model may read."""

    def __init__(self, message: str, cause: str, *, is_too_large: bool = False) -> None:
        super().__init__(message)
        self.cause, self.is_too_large = cause, is_too_large


class Runner:
    def __init__(
        self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], contexts: Contexts
    ) -> None:
        self._reader, self._writer = streams
        self._contexts = contexts
        self._tokens: set[bytes] = set()
        """Of the attempts that it is running."""
        self.pid = 0
        self.exit: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self.is_doomed = self.was_used = False
        self.resource_bytes = 0

    def send(self, message: ToRunner) -> None:
        self.was_used = True
        for job in message.start:
            self._tokens.add(job.attempt.token)
            self._contexts.begin(job.attempt)
        if not self._writer.is_closing():
            self._writer.write(frame(message))

    async def receive(self) -> FromRunner | None:
        """The next message, or None once it has died, which `exit` is about to explain."""
        if (body := await await_frame(self._reader)) is not None:
            message = FromRunner.FromString(body)
            for finished in message.finished:
                self._tokens.discard(finished.token)
                self._contexts.end(finished.token)
            return message
        while self._tokens:
            self._contexts.end(self._tokens.pop())
        self.hang_up()
        self.kill()  # its process group need not wait for the nursery
        return None

    def kill(self) -> None:
        self.is_doomed = True
        if self.pid and not self.exit.done():
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def retire(self) -> None:
        """As `hang_up`, for one that is still being listened to."""
        self._writer.write_eof()
        asyncio.get_running_loop().call_later(_CLOSING_SECONDS, self.kill)

    def hang_up(self) -> None:
        """An idle runner then closes its resources and exits."""
        self.is_doomed = True
        self._writer.close()


class Nursery:
    def __init__(
        self,
        greeting: FromNursery,
        commands: socket.socket,
        events: asyncio.StreamReader,
        memory_limit: int,
        printing: Printing,
    ) -> None:
        self.app, self.needs = greeting.app, greeting.needs
        self._commands = commands
        self._events = events
        self._memory_limit = memory_limit
        self._printing = printing
        self._numbers = count(1)
        self._runners: dict[int, Runner] = {}

    async def spawn(
        self, lane: Lane, needs: Needs, on_too_large: Callable[[OpeningError], None]
    ) -> Runner:
        """A runner whose resources are open, or OpeningError.

        `on_too_large` is called if they go on to pass the memory limit before any call.
        """
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        with theirs, self._printing.pipes() as pipes:
            streams = await asyncio.open_unix_connection(sock=ours, limit=2**20)
            runner = self._runners[number] = Runner(streams, self._printing.contexts)
            request = FORK.pack(lane, needs.number, number)
            with suppress(ConnectionError):  # `run` reports the nursery's death
                socket.send_fds(self._commands, [request], [theirs.fileno(), *pipes])
        try:
            await self._until_open(runner)
        except BaseException:
            runner.hang_up()
            runner.kill()
            raise

        def check_exit(exit_: asyncio.Future[Exit]) -> None:
            if not (exit_.cancelled() or runner.was_used) and exit_.result().out_of_memory:
                on_too_large(self._too_large(", ".join(needs.resources)))

        runner.exit.add_done_callback(check_exit)
        return runner

    async def _until_open(self, runner: Runner) -> None:
        name = ""
        while (message := await runner.receive()) and message.opening:
            runner.pid, name = message.pid, message.opening
        cause = f"its resource {name} failed to open" if name else "its process failed to start"
        if message is None:
            if (exit_ := await runner.exit).out_of_memory:
                raise self._too_large(name)
            what = f"open the resource {name}" if name else "start a process"
            raise OpeningError(f"Cannot {what}: {describe(exit_)}", cause)
        if message.problem:
            raise OpeningError(message.problem.rstrip("."), cause)
        runner.pid, runner.resource_bytes = message.pid, message.resource_bytes
        if message.resident_bytes > self._memory_limit:  # the nursery has yet to look
            raise self._too_large(name)

    def _too_large(self, name: str) -> OpeningError:
        what = f"resource {name}" if name else "app"
        limit = f"the worker's memory limit of {self._memory_limit // 2**20} MB"
        return OpeningError(
            f"The {what} takes its process past {limit}. "
            "Raise --memory-limit-mb (TOOLRAIL_MEMORY_LIMIT_MB)",
            f"its {what} passes {limit}, which --memory-limit-mb sets",
            is_too_large=True,
        )

    async def run(self) -> NoReturn:
        while (body := await await_frame(self._events)) is not None:
            exit_ = FromNursery.FromString(body).exit
            if not (waiter := self._runners.pop(exit_.runner).exit).done():
                waiter.set_result(exit_)
        raise SetupError("The process that holds the app was killed. Start the worker again.")

    async def close_runners(self) -> None:
        for runner in self._runners.values():
            runner.hang_up()
        if exits := [runner.exit for runner in self._runners.values()]:
            await asyncio.wait(exits, timeout=_CLOSING_SECONDS)


@asynccontextmanager
async def open_nursery(
    target: str, memory_limit: int, *, stdout: int | None = None
) -> AsyncIterator[Nursery]:
    """Import the app in a process of its own, or raise DefinitionError."""
    commands, their_commands = socket.socketpair()
    events, their_events = socket.socketpair()
    printing, (environment, credentials) = Printing(Contexts(), stdout), split_environment()
    with their_commands, their_events, printing.pipes() as (out, err):
        fds = (their_commands.fileno(), their_events.fileno())
        module = [sys.executable, "-P", "-m", "toolrail_worker.runner.nursery"]
        process = subprocess.Popen(
            [*module, target, *map(str, fds), str(memory_limit), *log_settings()],
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=err,
            env=environment,
            pass_fds=[*fds, *map(int, os.getenv(STANDBY_VARIABLE, "").split())],
            start_new_session=True,  # so that it survives to clean up when our group is killed
        )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(credentials)
    reader, writer = await asyncio.open_unix_connection(sock=events)
    is_serving = False
    try:
        body = await await_frame(reader)
        if body is None:
            cause = describe(Exit(status=process.wait()))
            raise DefinitionError(f"Cannot import {target}: {cause}. Fix that, and start again.")
        if (greeting := FromNursery.FromString(body)).problem:
            raise DefinitionError(greeting.problem)
        is_serving = True
        yield Nursery(greeting, commands, reader, memory_limit, printing)
    finally:
        commands.close()
        writer.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_CLOSING_SECONDS if is_serving else 0)
        process.kill()
        process.wait()
        printing.finish(0.5)


def describe(exit_: Exit) -> str:
    if exit_.out_of_memory:
        return "its process passed the worker's memory limit, which --memory-limit-mb sets"
    if exit_.status < 0:
        return (
            f"its process was killed by signal {-exit_.status}, {signal.strsignal(-exit_.status)}"
        )
    return f"its process exited with status {exit_.status}"
