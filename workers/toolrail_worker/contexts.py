"""The contexts that this worker's tools have been given, and so may still print or return."""

import threading

from toolrail.scrubbing import Index, Scrubber
from toolrail.secrecy import secrets_in
from toolrail.v1.transport_pb2 import Attempt

_MOST_SESSIONS, _MOST_CHARACTERS = 4096, 2**24
_MOST_PER_SESSION = 8


class Contexts:
    """The event loop calls `begin` and `end`. Any thread may call `scrub`."""

    def __init__(self) -> None:
        self._running: dict[bytes, tuple[str, ...]] = {}
        self._by_session: dict[str, tuple[str, ...]] = {}
        """Those of the sessions last served, each with its newest first."""
        self._size = 0
        self._has_changed = False
        self._lock = threading.Lock()
        """Over all that follows."""
        self._index = Index()
        self._indexed: set[str] = set()

    def begin(self, attempt: Attempt) -> None:
        """Note its context, and add to it the earlier ones that its session has had here."""
        if not (attempt.context or self._by_session or attempt.earlier_contexts):
            return
        known = (attempt.context, *attempt.earlier_contexts, *self._forget(attempt.session_id))
        if not (contexts := tuple(dict.fromkeys(filter(None, known)))[:_MOST_PER_SESSION]):
            return
        attempt.earlier_contexts[:] = [each for each in contexts if each != attempt.context]
        self._running[attempt.token] = self._by_session[attempt.session_id] = contexts
        self._size += sum(map(len, contexts))
        while len(self._by_session) > _MOST_SESSIONS or self._size > _MOST_CHARACTERS:
            self._forget(next(iter(self._by_session)))
        self._has_changed = True

    def end(self, token: bytes) -> None:
        self._running.pop(token, None)

    def scrub(self, data: bytes) -> tuple[bytes, int]:
        """Also gives the most bytes that a secret can take up, which is 0 if there is none."""
        with self._lock:
            if self._has_changed:
                self._catch_up()
            if not (scrubber := Scrubber(self._index)):
                return data, 0
            text = scrubber.scrub(data.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape"), 4 * self._index.longest

    def _forget(self, session_id: str) -> tuple[str, ...]:
        contexts = self._by_session.pop(session_id, ())
        self._size -= sum(map(len, contexts))
        return contexts

    def _catch_up(self) -> None:
        """Only when something is printed, so that quiet tools pay nothing for it."""
        self._has_changed = False
        wanted = set[str]().union(*self._running.copy().values(), *self._by_session.copy().values())
        if len(self._indexed) > 2 * len(wanted):
            self._index, self._indexed = Index(), set()
        for context in wanted - self._indexed:
            self._index.add(secrets_in(context))
        self._indexed |= wanted
