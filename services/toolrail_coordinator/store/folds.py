"""Sessions that were folded here a moment ago, so that the next use need not read it all.

This is only a cache: a log never changes, so what a kept session lacks is whatever follows its
head. It holds only committed events, and whoever takes a session has it to themselves.
"""

import asyncio
from dataclasses import dataclass

from toolrail_coordinator.core.state import Session
from toolrail_coordinator.store.database import Row
from toolrail_coordinator.store.reading import Reader

_MOST_BYTES = 128 * 2**20
_LEAST_BYTES = 2**17
"""A smaller session is folded again in a few milliseconds."""
_BYTES_PER_EVENT = 1000
_COPIES_OF_A_PAYLOAD = 3
_FOLDS_OF_A_SESSION = 2
"""One for its driver, and one for a request that waits on the driver."""
_BYTES_PER_IDLE_SECOND = 2**14
"""The less it would cost to fold again, the sooner it goes. Most sessions are never used again."""
_MOST_IDLE_SECONDS = 600
_JUST_RESTED_SECONDS = 2

_Key = tuple[str, str]


@dataclass(slots=True)
class _Kept:
    folds: list[Session]
    expiry: asyncio.TimerHandle


class Folds:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._kept: dict[_Key, _Kept] = {}
        """The longest unused first."""
        self._size = 0
        self._just_rested: dict[_Key, Session] = {}

    async def take(self, tenant: str, session_id: str, head: int) -> Session:
        """The session as of event `head` or later."""
        kept = None
        if folds := self._drop(key := (tenant, session_id)):
            kept = folds.pop()
            self._put(key, folds)
        if kept and not await self._reader.still_has(tenant, kept):
            kept = None
        return await self._reader.load(tenant, session_id, head, kept)

    def keep(self, tenant: str, session: Session) -> None:
        """All its events must be committed, and the caller must be done with it."""
        if _LEAST_BYTES <= _size_of(session) <= _MOST_BYTES:
            key = tenant, session.id
            self._put(key, [*self._drop(key), session][-_FOLDS_OF_A_SESSION:])
            while self._size > _MOST_BYTES:
                self._drop(next(iter(self._kept)))

    def put_to_rest(self, tenant: str, session: Session) -> None:
        """`keep`, from its driver. Under load, the wait for a short run comes after its end."""
        self.keep(tenant, session)
        if _size_of(session) < _LEAST_BYTES:
            self._just_rested[key := (tenant, session.id)] = session
            loop = asyncio.get_running_loop()
            loop.call_later(_JUST_RESTED_SECONDS, self._just_rested.pop, key, None)

    def just_rested(self, tenant: str, row: Row) -> Session | None:
        """For one taker, and only if it is as the row says."""
        session = self._just_rested.pop((tenant, row.id), None)
        is_current = session and (session.head, session.run.id) == (row.head, row.run_id)
        return session if is_current else None

    def _put(self, key: _Key, folds: list[Session]) -> None:
        if folds:
            seconds = min(_size_of(folds[-1]) / _BYTES_PER_IDLE_SECOND, _MOST_IDLE_SECONDS)
            expiry = asyncio.get_running_loop().call_later(seconds, self._drop, key)
            self._kept[key] = _Kept(folds, expiry)
            self._size += sum(map(_size_of, folds))

    def _drop(self, key: _Key) -> list[Session]:
        if not (kept := self._kept.pop(key, None)):
            return []
        kept.expiry.cancel()
        self._size -= sum(map(_size_of, kept.folds))
        return kept.folds


def _size_of(session: Session) -> int:
    return _COPIES_OF_A_PAYLOAD * session.size + _BYTES_PER_EVENT * session.head
