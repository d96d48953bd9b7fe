"""How the services start and stop. Not a public interface."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from toolrail.errors import SetupError

T = TypeVar("T")

_CANCEL_AGAIN_SECONDS = 1


def reserve(host: str, port: int, flag: str = "--port") -> socket.socket:
    """Bound, but not yet listening: whoever waits for the port must not take us for ready."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise SetupError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another with {flag}."
        ) from error
    return bound


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    (listener := reserve(host, port, flag)).listen()
    return listener


@asynccontextmanager
async def background(*work: Coroutine[Any, Any, Any]) -> AsyncIterator[None]:
    """Run these for the length of the block. If one fails, the block ends with its error."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
            try:
                yield
            finally:
                for task in tasks:
                    _cancel_until_done(task)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


def _cancel_until_done(task: asyncio.Task[Any]) -> None:
    """Python 3.11's `wait_for`, which redis-py uses, drops a cancel that comes as it finishes."""
    if task.cancel():
        task.get_loop().call_later(_CANCEL_AGAIN_SECONDS, _cancel_until_done, task)


async def first(*work: Awaitable[T]) -> T:
    """The result of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


class Shutdown:
    """SIGTERM asks a service to finish its work first. Ctrl-C, or a second signal, does not."""

    def __init__(self, drain_seconds: float) -> None:
        self.asked = asyncio.Event()
        self._overdue = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.ask, drain_seconds)
        loop.add_signal_handler(signal.SIGINT, self.ask, 0)

    async def drain(self, work: Awaitable[object]) -> None:
        """Wait for `work` for as long as the signal allows."""
        await first(work, self._overdue.wait())

    def ask(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(
            0 if self.asked.is_set() else seconds, self._overdue.set
        )
        self.asked.set()
