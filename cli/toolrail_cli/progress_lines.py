"""The progress of running calls, as lines that are few enough to read and to keep in a log."""

import asyncio
from collections.abc import Mapping

from toolrail.v1.event_pb2 import CallProgress
from toolrail_cli.terminal import brief, out

_SECONDS = 1


def describe(progress: CallProgress) -> str:
    done = f"{progress.fraction:.0%} " if progress.HasField("fraction") else ""
    return done + brief(progress.message)


class ProgressLines:
    """The first is printed at once, and then each call's latest once a second."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = names
        self._unprinted: dict[int, CallProgress] = {}
        self._timer: asyncio.TimerHandle | None = None

    def tell(self, progress: CallProgress) -> None:
        self._unprinted[progress.call] = progress
        if not self._timer:
            self._tick()

    def flush(self) -> None:
        for call, each in self._unprinted.items():
            out.print(f"  … {call} {self._names.get(call, '')} {describe(each)}", style="dim")
        self._unprinted.clear()

    def _tick(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_SECONDS, self._tick) if self._unprinted else None
        self.flush()
