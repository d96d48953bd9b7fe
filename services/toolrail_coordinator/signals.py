"""Waking those who wait on a session. A signal carries nothing: the woken look for themselves."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from toolrail.v1.event_pb2 import TextDelta
from toolrail.v1.transport_pb2 import Standing

_PAUSE_SECONDS = 0.02
_PAUSE_SECONDS_A_WATCHER = 0.001
"""So however many watch a session, its drafts take about the same share of our time."""


@dataclass(slots=True)
class Draft:
    """The text of the reply that the model is writing."""

    request: int
    pieces: list[str]

    def delta(self, offset: int) -> TextDelta:
        if len(self.pieces) > 1:
            self.pieces[:] = ["".join(self.pieces)]
        text = self.pieces[0][offset:] if self.pieces else ""
        return TextDelta(request=self.request, offset=offset, text=text)


@dataclass(slots=True)
class Audience:
    listeners: set[asyncio.Event] = field(default_factory=set)
    watchers: set[asyncio.Event] = field(default_factory=set)
    """The listeners that want drafts and progress too."""
    seen: object = None
    """The session's row when it was last polled."""
    relayed: Draft | None = None
    """The draft of a session that another coordinator owns."""
    standing: Standing = field(default_factory=Standing)
    """How far the calls of such a session have got."""
    changes: int = 0
    """How often the session has changed, leaving drafts and progress aside."""
    _pause: asyncio.TimerHandle | None = None
    _is_owed: bool = False

    def tell_of_change(self) -> None:
        """At once. It ends a pause too, so the first token of the next reply is not held back."""
        self.changes += 1
        if self._pause:
            self._pause.cancel()
        self._pause, self._is_owed = None, False
        for changed in self.listeners:
            changed.set()

    def tell_of_draft(self) -> None:
        """At once, and then of all that comes during a pause together."""
        self._is_owed = True
        if self.watchers and not self._pause:
            self._catch_up()

    def _catch_up(self) -> None:
        self._pause = None
        if self._is_owed:
            self._is_owed = False
            seconds = _PAUSE_SECONDS + _PAUSE_SECONDS_A_WATCHER * len(self.watchers)
            self._pause = asyncio.get_running_loop().call_later(seconds, self._catch_up)
            for changed in self.watchers:
                changed.set()


class Signals:
    def __init__(self) -> None:
        self.audiences: dict[str, Audience] = {}
        self.has_audience = asyncio.Event()

    @contextmanager
    def listen(self, session_id: str, *, drafts: bool = False) -> Iterator[asyncio.Event]:
        audience = self.audiences.setdefault(session_id, Audience())
        self.has_audience.set()
        changed = asyncio.Event()
        audience.listeners.add(changed)
        if drafts:
            audience.watchers.add(changed)
        try:
            yield changed
        finally:
            audience.listeners.remove(changed)
            audience.watchers.discard(changed)
            if not audience.listeners:
                del self.audiences[session_id]
            if not self.audiences:
                self.has_audience.clear()

    def notify(self, session_id: str, *, draft_only: bool = False) -> None:
        if audience := self.audiences.get(session_id):
            (audience.tell_of_draft if draft_only else audience.tell_of_change)()
