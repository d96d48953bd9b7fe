"""The worker's handles on its nursery and runners."""

import asyncio
import logging
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import NoReturn

from toolrail.errors import DefinitionError, SetupError
from toolrail.v1.catalog_pb2 import App
from toolrail.v1.runner_pb2 import Exit, FromNursery, FromRunner, ToRunner
from toolrail_worker.frames import FORK, Lane, await_frame, frame

_CREDENTIAL = re.compile(r"TOOLRAIL_\w*(KEY|URL)")
_CLOSING_SECONDS = 5

logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter]) -> None:
        self._reader, self._writer = streams
        self.pid = 0
        self.exit: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self.is_doomed = False

    def send(self, message: ToRunner) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(message))

    async def receive(self) -> FromRunner | None:
        """The next message, or None once it has died, which `exit` is about to explain."""
        if (body := await await_frame(self._reader)) is not None:
            return FromRunner.FromString(body)
        self.hang_up()
        self.kill()  # its process group need not wait for the nursery
        return None

    def kill(self) -> None:
        self.is_doomed = True
        if self.pid and not self.exit.done():
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def hang_up(self) -> None:
        """An idle runner then closes its resources and exits."""
        self.is_doomed = True
        self._writer.close()


class Nursery:
    def __init__(self, app: App, commands: socket.socket, events: asyncio.StreamReader) -> None:
        self.app = app
        self._commands = commands
        self._events = events
        self._numbers = count(1)
        self._runners: dict[int, Runner] = {}

    async def spawn(self, lane: Lane) -> Runner:
        """A runner whose resources are open. Raises SetupError if they cannot be."""
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        with theirs:
            streams = await asyncio.open_unix_connection(sock=ours, limit=2**20)
            runner = self._runners[number] = Runner(streams)
            with suppress(ConnectionError):  # `run` reports the nursery's death
                socket.send_fds(self._commands, [FORK.pack(lane, number)], [theirs.fileno()])
        greeting = await runner.receive()
        if greeting is None:
            cause = describe(await runner.exit)
            raise SetupError(
                f"Cannot open the app's resources: {cause}. Fix that, and start again."
            )
        if greeting.problem:
            runner.hang_up()
            raise SetupError(greeting.problem)
        runner.pid = greeting.pid
        return runner

    async def respawn(self, lane: Lane) -> Runner:
        """`spawn`, for as long as it takes."""
        delay = 0.5
        while True:
            try:
                return await self.spawn(lane)
            except SetupError as error:
                logger.error("%s Meanwhile, trying again in %g s.", error, delay)
                await asyncio.sleep(delay)
                delay = min(2 * delay, 30)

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
    with their_commands, their_events:
        fds = (their_commands.fileno(), their_events.fileno())
        module = [sys.executable, "-P", "-m", "toolrail_worker.runner.nursery"]
        process = subprocess.Popen(
            [*module, target, *map(str, fds), str(memory_limit)],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            env={
                name: value for name, value in os.environ.items() if not _CREDENTIAL.fullmatch(name)
            },
            pass_fds=fds,
            start_new_session=True,  # so that it survives to clean up when our group is killed
        )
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
        yield Nursery(greeting.app, commands, reader)
    finally:
        commands.close()
        writer.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_CLOSING_SECONDS if is_serving else 0)
        process.kill()
        process.wait()


def describe(exit_: Exit) -> str:
    if exit_.out_of_memory:
        return "its process passed the worker's memory limit"
    if exit_.status < 0:
        return (
            f"its process was killed by signal {-exit_.status}, {signal.strsignal(-exit_.status)}"
        )
    return f"its process exited with status {exit_.status}"
