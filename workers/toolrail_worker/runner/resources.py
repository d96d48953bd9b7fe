"""Opening resources, in a runner or in any other process."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any

from toolrail.errors import SetupError
from toolrail.resources import Resource, defined
from toolrail_worker.runner.app import explain

Resources = dict[Resource[Any], Any]
Opening = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]


@contextmanager
def open_resources(
    loop: asyncio.AbstractEventLoop, resources: Iterable[Resource[Any]] = defined
) -> Iterator[Resources]:
    """Those that are not async open while the loop is not running, as `def` tools run."""
    with ExitStack() as stack:
        opened: Resources = {}
        for resource in resources:
            try:
                opened[resource] = _enter(opening(resource), loop, stack)
            except BaseException as error:
                message = f"Cannot open the resource {resource.name}: {explain(error)}."
                raise SetupError(message) from error
        yield opened


def opening(resource: Resource[Any]) -> Opening:
    """It is async if the resource's function is, and any task may enter and leave it."""
    function = resource.function
    if inspect.isasyncgenfunction(function):
        return _held_by_a_task(asynccontextmanager(function)())
    if inspect.isgeneratorfunction(function):
        return contextmanager(function)()
    return _awaited(function) if inspect.iscoroutinefunction(function) else _called(function)


def _enter(held: Opening, loop: asyncio.AbstractEventLoop, stack: ExitStack) -> Any:
    if isinstance(held, AbstractContextManager):
        return stack.enter_context(held)
    value = loop.run_until_complete(held.__aenter__())
    stack.callback(lambda: loop.run_until_complete(held.__aexit__(None, None, None)))
    return value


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
