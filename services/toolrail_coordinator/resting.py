"""Sessions of batches that were here a moment ago, so that the next need not fold the whole log.

A batch is over in milliseconds, which reading a long log would dwarf. This is only a cache: a log
never changes, so what is missing from a kept session is whatever follows its head.
"""

from toolrail_coordinator.core.state import Session
from toolrail_coordinator.store.log import Log

_MOST_BYTES = 128 * 2**20
_BYTES_PER_EVENT = 1000
_COPIES_OF_A_PAYLOAD = 3


class Resting:
    def __init__(self) -> None:
        self._sessions: dict[str, tuple[Session, int]] = {}
        self._size = 0

    def keep(self, log: Log) -> None:
        """Most sessions have one batch, so one is kept only from its second."""
        session = log.session
        is_committed = log.released and log.committed == session.head
        if is_committed and session.run.is_batch and len(session.runs) > 1:
            self.take(session.id)
            size = _COPIES_OF_A_PAYLOAD * session.prompt.size + _BYTES_PER_EVENT * session.head
            self._sessions[session.id] = session, size
            self._size += size
            while self._size > _MOST_BYTES:
                self.take(session.id if size > _MOST_BYTES else next(iter(self._sessions)))

    def take(self, session_id: str) -> Session | None:
        session, size = self._sessions.pop(session_id, (None, 0))
        self._size -= size
        return session
