"""Opening resources, in a runner or in any other process."""

import asyncio
import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

from toolrail.errors import SetupError
from toolrail.resources import Resource, defined
from toolrail_worker.runner.app import explain

Resources = dict[Resource[Any], Any]


@contextmanager
def open_resources(
    loop: asyncio.AbstractEventLoop, resources: Iterable[Resource[Any]] = defined
) -> Iterator[Resources]:
    """Those that are not async open while the loop is not running, as `def` tools run."""
    with ExitStack() as stack:
        opened: Resources = {}
        for resource in resources:
            try:
                opened[resource] = _open(resource.function, loop, stack)
            except BaseException as error:
                message = f"Cannot open the resource {resource.name}: {explain(error)}."
                raise SetupError(message) from error
        yield opened


def _open(function: Any, loop: asyncio.AbstractEventLoop, stack: ExitStack) -> Any:
    if inspect.isasyncgenfunction(function):
        return stack.enter_context(_held_by_a_task(function, loop))
    if inspect.isgeneratorfunction(function):
        return stack.enter_context(contextmanager(function)())
    if inspect.iscoroutinefunction(function):
        return loop.run_until_complete(function())
    return function()


@contextmanager
def _held_by_a_task(function: Any, loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    """Task groups and cancel scopes must be left by the task that entered them."""
    value: asyncio.Future[Any] = loop.create_future()
    closing = asyncio.Event()

    async def hold() -> None:
        async with asynccontextmanager(function)() as opened:
            value.set_result(opened)
            await closing.wait()

    task = loop.create_task(hold())
    loop.run_until_complete(asyncio.wait([value, task], return_when=asyncio.FIRST_COMPLETED))
    if task.done():
        task.result()
    try:
        yield value.result()
    finally:
        closing.set()
        loop.run_until_complete(task)
