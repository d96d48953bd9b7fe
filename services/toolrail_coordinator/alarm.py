"""A timer that is cheap to set again and again to the same time."""

import asyncio
import math
import time
from collections.abc import Callable

_LATENESS_SECONDS = 0.002
"""The event loop's timers may fire a millisecond early."""
_LONGEST_SECONDS = 86400


class Alarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, at: float) -> None:
        """`at` is in seconds since the epoch. Infinity switches it off."""
        if at == self._at:
            return
        if self._timer:
            self._timer.cancel()
        self._at, self._timer = at, None
        if at < math.inf:
            seconds = min(at - time.time() + _LATENESS_SECONDS, _LONGEST_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._go_off)

    def _go_off(self) -> None:
        self._at = math.inf
        self._ring()
