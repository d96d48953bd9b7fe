"""Where work goes that would hold up the event loop: to a thread, and from there to a checker."""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from toolrail_coordinator.core.decoding.values import write_document
from toolrail_coordinator.core.effort import Arguments, CostlyError, T, briefly
from toolrail_coordinator.core.schemas import Schema, UncheckedError

# Not asyncio's own, which costly work would fill, leaving none to read logs with.
_THREADS = ThreadPoolExecutor(4, "costly")
_CHECKER = [sys.executable, "-P", "-m", "toolrail_coordinator.checker"]


async def patiently(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """At once if it is brief, which nearly all is."""
    try:
        return briefly(work, *arguments)
    except CostlyError:
        return await in_a_thread(work, *arguments)


async def in_a_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


@contextmanager
def checking_apart() -> Iterator[None]:
    """For the length of the block. No process starts until a check needs one."""
    idle: list[Popen[bytes]] = []

    def ask(question: list[Any]) -> Any:
        line = write_document(question).encode(errors="surrogatepass") + b"\n"
        checker = _take(idle)
        assert checker.stdin and checker.stdout
        with suppress(BrokenPipeError):
            checker.stdin.write(line)
            checker.stdin.flush()
        if not (found := checker.stdout.readline()).endswith(b"\n"):
            _end(checker)
            raise UncheckedError
        idle.append(checker)
        return json.loads(found, parse_float=Decimal)

    Schema.apart = ask
    try:
        yield
    finally:
        Schema.apart = None
        while idle:
            _end(idle.pop())


def _take(idle: list[Popen[bytes]]) -> Popen[bytes]:
    with suppress(IndexError):
        while (checker := idle.pop()).poll() is not None:
            _end(checker)
        return checker
    env = {name: value for name, value in os.environ.items() if not name.startswith("TOOLRAIL_")}
    return Popen(_CHECKER, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env, start_new_session=True)


def _end(checker: Popen[bytes]) -> None:
    with suppress(BrokenPipeError), checker:
        checker.kill()
