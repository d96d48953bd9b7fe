"""Batching that costs an idle coordinator no time, and a busy one fewer messages and commits."""

import asyncio
import time

_LONGEST_SECONDS = 0.02
_IDLE_TURN_SECONDS = 0.0001
_QUIET_SHARE = 0.5
_MOST_QUIET_SECONDS = 0.0005


async def lull() -> None:
    """Return when the event loop finds next to nothing to do, or else very soon.

    The busier it has been, the longer it must stay quiet: gRPC takes several turns, most of them
    idle, to accept each request, so one idle turn does not mean that none is waiting.
    """
    began = quiet_since = now = time.monotonic()
    busy = 0.0
    while now - began < _LONGEST_SECONDS:
        await asyncio.sleep(0)
        before, now = now, time.monotonic()
        if now - before >= _IDLE_TURN_SECONDS:
            busy, quiet_since = busy + now - before, now
        elif now - quiet_since >= min(_QUIET_SHARE * busy, _MOST_QUIET_SECONDS):
            return
