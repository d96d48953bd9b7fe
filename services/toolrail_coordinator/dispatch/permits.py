"""What an attempt must hold before it starts: its keys, a place, and a turn."""

import time

from toolrail.transport import KILL_SECONDS, START_WINDOW_SECONDS
from toolrail.v1.event_pb2 import ENDING_LOST
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.store.locks import Locks
from toolrail_coordinator.store.rates import Rates

_LOCKS_FRESH_SECONDS = 1.0
_TURN_FRESH_SECONDS = 0.25
_BEFORE_GO_AHEAD_SECONDS = 50
"""If its coordinator dies before the log has an attempt, nobody can release its locks. So until the
go-ahead they last for less than others will wait for them, however long the call may take."""

# A go-ahead answers an ask that was made while the locks were fresh. The worker starts within its
# window of that ask, and the attempt is dead soon after its deadline. So locks that are never
# released still outlast the attempt.
LOCK_MARGIN_SECONDS = _LOCKS_FRESH_SECONDS + START_WINDOW_SECONDS + KILL_SECONDS


def needs_permit(call: Call) -> bool:
    if call.is_checking:
        return False
    return bool(call.tool.concurrency or call.tool.rate or (call.made.keys and call.is_write))


class Permit:
    def __init__(self, locks: Locks, rates: Rates, tenant: str, call: Call, token: bytes) -> None:
        self._locks, self._rates = locks, rates
        self._tenant, self._tool, self._token = tenant, call.tool, token
        self._keys = {f"key {key}": 1 for key in call.made.keys} if call.is_write else {}
        if call.tool.concurrency:
            self._keys[f"tool {call.tool.name}"] = call.tool.concurrency
        self._seconds = self._first_seconds = call.timeout_seconds
        if call.needs_grant or call.tool.hook_seconds:  # any other may start without a go-ahead
            self._first_seconds = min(self._seconds, _BEFORE_GO_AHEAD_SECONDS)
        self._needs_turn = bool(call.tool.rate and not call.given_up)
        # Attempts that share a checkpoint are one piece of work, which must not wait for itself.
        earlier = (*call.attempts, *call.hooks) if call.checkpoint else ()
        self._endings = {each.token: each.outcome.ending for each in earlier if each.outcome}
        self._locked_at = self._locked_for = self._turn_at = 0.0
        self.waiting_for = ""

    async def take(self, *, again: bool = False) -> None:
        """Return when all that it needs is freshly held. Take it `again` before the go-ahead."""
        tool, seconds = self._tool, self._seconds if again else self._first_seconds
        while True:
            now = time.monotonic()
            is_stale = now - self._locked_at > _LOCKS_FRESH_SECONDS
            if self._keys and (is_stale or self._locked_for < seconds):
                self.waiting_for = "other calls held its key or its concurrency limit"
                self._locked_at = await self._locks.take(
                    self._tenant,
                    self._token,
                    self._keys,
                    seconds + LOCK_MARGIN_SECONDS,
                    renewing=again or bool(self._locked_at),
                    heir_to=list(self._endings),
                )
                self._locked_for = seconds
            elif self._needs_turn and now - self._turn_at > _TURN_FRESH_SECONDS:
                self.waiting_for = "other calls used up its rate limit"
                await self._rates.wait(self._tenant, tool, has_queued=again or bool(self._turn_at))
                self._turn_at = time.monotonic()
            else:
                return

    def release(self) -> None:
        if self._keys:
            self._locks.release(self._token)

    def release_earlier(self) -> None:
        """What the call's earlier attempts kept for this one. A lost one may still be running."""
        for token, ending in self._endings.items():
            if self._keys and ending != ENDING_LOST:
                self._locks.release(token)
