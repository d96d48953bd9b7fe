"""Sessions of batches that were here a moment ago, so that the next need not fold the whole log.

A batch is over in milliseconds, which reading a long log would dwarf. This is only a cache: a log
never changes, so what is missing from a kept session is whatever follows its head.
"""

from toolrail_coordinator.core.state import Session
from toolrail_coordinator.store.log import Lease, Log

_MOST_BYTES = 128 * 2**20
_BYTES_PER_EVENT = 1000
_COPIES_OF_A_PAYLOAD = 3


class Resting:
    def __init__(self) -> None:
        self._sessions: dict[str, tuple[Session, int, int]] = {}
        """Each with its size, and the fence under which it was last here."""
        self._size = 0

    def keep(self, log: Log) -> None:
        """Most sessions have one batch, so one is kept only from its second."""
        session = log.session
        is_committed = log.released and log.committed == session.head
        if is_committed and session.run.is_batch and len(session.runs) > 1:
            self._drop(session.id)
            size = _COPIES_OF_A_PAYLOAD * session.prompt.size + _BYTES_PER_EVENT * session.head
            self._sessions[session.id] = session, size, log.lease.fence
            self._size += size
            while self._size > _MOST_BYTES:
                self._drop(session.id if size > _MOST_BYTES else next(iter(self._sessions)))

    def take(self, lease: Lease, head: int) -> Session | None:
        """A session that was deleted and imported again has gone back, and ours is no use."""
        session, fence = self._drop(lease.session_id)
        return session if session and fence < lease.fence and session.head <= head else None

    def _drop(self, session_id: str) -> tuple[Session | None, int]:
        session, size, fence = self._sessions.pop(session_id, (None, 0, 0))
        self._size -= size
        return session, fence
