"""Opening resources, in a runner or in any other process."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any

from toolrail.errors import SetupError
from toolrail.resources import Resource
from toolrail_worker.runner.app import explain

Resources = dict[Resource[Any], Any]
Opening = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]

logger = logging.getLogger(__name__)


class OpenResources(Resources):
    """A runner's. What a tool needs is inferred, so one that was missed opens when it is asked for.

    Those that are not async open while the loop is not running, as `def` tools run, unless missed.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, stack: ExitStack) -> None:
        self._loop, self._stack = loop, stack
        self._threads, self._tasks = threading.RLock(), asyncio.Lock()

    def __missing__(self, resource: Resource[Any]) -> Any:
        if not isinstance(resource, Resource) or (is_async(resource) and self._loop.is_running()):
            raise KeyError(resource)
        with self._threads:
            if resource not in self:
                _warn_of_miss(resource)
                self.open(resource)
        return self[resource]

    def open(self, resource: Resource[Any]) -> None:
        with _named(resource):
            if isinstance(held := opening(resource), AbstractContextManager):
                self[resource] = self._stack.enter_context(held)
            else:
                self[resource] = self._loop.run_until_complete(self._enter(held))

    async def open_missed(self, resource: Resource[Any]) -> None:
        """For an async one. It belongs to the process, so it outlives the call that asked."""

        async def once() -> None:
            async with self._tasks:
                if resource not in self:
                    _warn_of_miss(resource)
                    with _named(resource):
                        self[resource] = await self._enter(opening(resource))

        await asyncio.shield(contextvars.Context().run(self._loop.create_task, once()))

    async def _enter(self, held: Any) -> Any:
        value = await held.__aenter__()
        close = partial(held.__aexit__, None, None, None)
        self._stack.callback(lambda: self._loop.run_until_complete(close()))
        return value


@contextmanager
def open_resources(
    loop: asyncio.AbstractEventLoop, resources: Iterable[Resource[Any]]
) -> Iterator[OpenResources]:
    with ExitStack() as stack:
        opened = OpenResources(loop, stack)
        for resource in resources:
            opened.open(resource)
        yield opened


def is_async(resource: Resource[Any]) -> bool:
    function = resource.function
    return inspect.isasyncgenfunction(function) or inspect.iscoroutinefunction(function)


def opening(resource: Resource[Any]) -> Opening:
    """It is async if the resource's function is, and any task may enter and leave it."""
    function = resource.function
    if inspect.isasyncgenfunction(function):
        return _held_by_a_task(asynccontextmanager(function)())
    if inspect.isgeneratorfunction(function):
        return contextmanager(function)()
    return _awaited(function) if inspect.iscoroutinefunction(function) else _called(function)


@contextmanager
def _named(resource: Resource[Any]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        raise SetupError(f"Cannot open the resource {resource.name}: {explain(error)}.") from error


def _warn_of_miss(resource: Resource[Any]) -> None:
    logger.warning(
        "The resource %s is opening within a call's timeout, since the tool was not seen to need "
        "it. List it in that tool's `resources=`.",
        resource.name,
    )


@contextmanager
def _called(function: Callable[[], Any]) -> Iterator[Any]:
    yield function()


@asynccontextmanager
async def _awaited(function: Callable[[], Any]) -> AsyncIterator[Any]:
    yield await function()


@asynccontextmanager
async def _held_by_a_task(held: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    """Task groups and cancel scopes must be left by the task that entered them."""
    value: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    closing = asyncio.Event()

    async def hold() -> None:
        async with held as opened:
            value.set_result(opened)
            await closing.wait()

    task = asyncio.create_task(hold())
    await asyncio.wait([value, task], return_when=asyncio.FIRST_COMPLETED)
    if task.done():
        task.result()
    try:
        yield value.result()
    finally:
        closing.set()
        await task
