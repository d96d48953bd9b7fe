"""Batching that costs an idle coordinator no time, and a busy one fewer messages and commits."""

import asyncio
import time

_LONGEST_SECONDS = 0.01
_IDLE_TURN_SECONDS = 0.0001


async def lull() -> None:
    """Return when a turn of the event loop finds next to nothing to do, or else very soon."""
    now = time.monotonic()
    latest = now + _LONGEST_SECONDS
    while now < latest:
        await asyncio.sleep(0)
        before, now = now, time.monotonic()
        if now - before < _IDLE_TURN_SECONDS:
            return
