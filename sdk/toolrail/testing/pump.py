"""An event loop in the caller's own thread, which stops while a function that is not async runs.

A worker does the same, so a `def` tool may call `asyncio.run`, and may use what is bound to the
test's thread, such as an SQLite connection.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from toolrail.errors import ToolrailError

T = TypeVar("T")


class Pump:
    def __init__(self) -> None:
        if asyncio._get_running_loop():
            raise ToolrailError("This would block the event loop. Use AsyncLocalSession.")
        self._loop = asyncio.new_event_loop()
        self._jobs = deque[tuple[Callable[[], Any], asyncio.Future[Any]]]()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        task = self._loop.create_task(work)
        task.add_done_callback(lambda _: self._loop.stop())
        try:
            while not task.done():
                self._loop.run_forever()
                while self._jobs:
                    _do(*self._jobs.popleft())
        finally:
            task.cancel()  # after Ctrl-C
        return task.result()

    async def blocking(self, function: Callable[[], Any]) -> Any:
        self._jobs.append((function, result := self._loop.create_future()))
        self._loop.stop()
        value, error = await result
        if error:
            raise error
        return value

    def close(self) -> None:
        self.run(self._finish())
        self._loop.close()

    async def _finish(self) -> None:
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._loop.shutdown_asyncgens()


def _do(function: Callable[[], Any], result: asyncio.Future[Any]) -> None:
    if result.cancelled():
        return
    try:
        result.set_result((function(), None))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        result.set_result((None, error))
