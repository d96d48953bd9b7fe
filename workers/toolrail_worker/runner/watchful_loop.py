"""An event loop that knows which call every task, thread and subprocess belongs to.

It also keeps the kernel's fatal timer ahead of itself, so the process dies if the loop is blocked.
"""

import asyncio
import math
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from toolrail_worker.runner import kernel
from toolrail_worker.runner.execution import ExitError
from toolrail_worker.runner.punctual import PunctualSelector
from toolrail_worker.runner.scopes import Scope, current_scope

BLOCKED_SECONDS = 1.0
CONNECTOR_BLOCKED_SECONDS = 10.0
"""Only a large answer holds up a connector's loop, and its death would leave writes in doubt."""
_SLOW_STEP_SECONDS = 0.05
_BLOCKING_STEP_SECONDS = 0.2
_TICK_SECONDS = 0.1
_POOL = "toolrail-thread"
_SPAWN_EVENTS = frozenset({"os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"})


class WatchfulLoop(asyncio.SelectorEventLoop):
    def __init__(self, blame: kernel.Blame, patience: float = BLOCKED_SECONDS) -> None:
        super().__init__(PunctualSelector())
        self._patience = patience
        self.blame = blame
        self.stalled = 0.0
        """Seconds for which any call has blocked the loop."""
        self._dies_at = self._armed_for = math.inf
        self._tick: asyncio.TimerHandle | None = None
        self._in_threads: dict[int, Scope] = {}
        self._spawning_tools: set[str] = set()
        self._at_start: set[object] = set()
        self.set_default_executor(ThreadPoolExecutor(256, _POOL))
        self.set_task_factory(_create_task)

    def take_stock(self) -> None:
        """The threads and processes that exist now belong to resources, not to calls."""
        self._at_start = self._spawned()
        sys.addaudithook(self._audit)
        submit = ThreadPoolExecutor.submit

        def submit_for_scope(pool: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
            scope = current_scope.get()
            if scope and function is not socket.getaddrinfo:  # a slow name lookup is harmless
                function = partial(self._in_thread, scope, function)
            return submit(pool, function, *arguments, **keywords)

        ThreadPoolExecutor.submit = submit_for_scope  # type: ignore[method-assign]

    def watch(self) -> None:
        """From now until `relax`, die if the loop stops turning."""
        if self._tick is None:
            self._on_tick()

    def relax(self) -> None:
        if self._tick:
            self._tick.cancel()
        self._tick, self._dies_at = None, math.inf
        kernel.stay_alive()

    def is_busy_with(self, scope: Scope) -> bool:
        """Whether a task of the attempt's, or work that it gave a thread pool, is still running."""
        return bool(scope.tasks) or scope in list(self._in_threads.values())

    def may_be_busy_with(self, scope: Scope) -> bool:
        """Libraries reuse threads across calls, so those are put down to the tool, not the call."""
        return scope.tool in self._spawning_tools and bool(self._spawned() - self._at_start)

    def step(self, scope: Scope, resume: Callable[..., Any], *arguments: Any) -> Any:
        """Run one of the attempt's coroutines as far as its next `await`."""
        began, threads = time.monotonic(), threading.active_count()
        self.blame.set_on_loop(scope.token)
        if scope.kill_at < self._dies_at:
            self._arm(max(scope.kill_at, began + 2 * _SLOW_STEP_SECONDS))
        try:
            return resume(*arguments)
        except (SystemExit, KeyboardInterrupt) as error:
            raise ExitError from error
        finally:
            self.blame.set_on_loop()
            if threading.active_count() > threads and _outside_the_pool(since=threads):
                self._spawning_tools.add(scope.tool)
            took = time.monotonic() - began
            if took > _SLOW_STEP_SECONDS:
                scope.stalled += took
                self.stalled += took
            if took < _BLOCKING_STEP_SECONDS:  # a loop that is merely busy is not blocked
                self._dies_at += took
            if self._tick and self._dies_at > self._armed_for + (
                0 if scope.kill_at < self._dies_at else _TICK_SECONDS
            ):
                self._arm(self._dies_at)

    def _on_tick(self) -> None:
        self._dies_at = time.monotonic() + self._patience
        self._arm(self._dies_at)
        self._tick = self.call_later(_TICK_SECONDS, self._on_tick)

    def _arm(self, when: float) -> None:
        self._armed_for = when
        kernel.die_in(when - time.monotonic())

    def _in_thread(self, scope: Scope, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self._in_threads[threading.get_ident()] = scope
        self.blame.set_in_thread(scope.token)
        try:
            return function(*arguments, **keywords)
        finally:
            del self._in_threads[threading.get_ident()]
            self.blame.set_in_thread(*[each.token for each in [*self._in_threads.values()][:1]])

    def _audit(self, event: str, _: object) -> None:
        if event in _SPAWN_EVENTS and (scope := current_scope.get()):
            self._spawning_tools.add(scope.tool)

    def _spawned(self) -> set[object]:
        found: set[object] = set(_outside_the_pool())
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE:
                    found.add(child)
        return found


def _outside_the_pool(since: int = 0) -> list[threading.Thread]:
    return [each for each in threading.enumerate()[since:] if not each.name.startswith(_POOL)]


def _create_task(loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    scope = current_scope.get()
    if scope is None or not asyncio.iscoroutine(coroutine):
        return asyncio.Task(coroutine, loop=loop, **options)
    task = asyncio.Task(_Stepped(loop, scope, coroutine), loop=loop, **options)
    scope.tasks.add(task)
    task.add_done_callback(scope.tasks.discard)
    return task


class _Stepped(Coroutine[Any, Any, Any]):
    """A coroutine whose every step goes through `WatchfulLoop.step`."""

    def __init__(self, loop: WatchfulLoop, scope: Scope, coroutine: Any) -> None:
        self._loop, self._scope, self._coroutine = loop, scope, coroutine

    def send(self, value: Any) -> Any:
        if (saving := self._scope.saving) and not saving.done():
            return next(asyncio.shield(saving).__await__())  # a task only ever sends None
        return self._loop.step(self._scope, self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._loop.step(self._scope, self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:  # debuggers and AnyIO look at `cr_frame` and the like
        return getattr(self._coroutine, name)
