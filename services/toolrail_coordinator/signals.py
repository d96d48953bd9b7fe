"""Waking those who wait on a session. A signal carries nothing: the woken look for themselves."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from toolrail.v1.event_pb2 import TextDelta
from toolrail.v1.transport_pb2 import Standing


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


class Signals:
    def __init__(self) -> None:
        self.audiences: dict[str, Audience] = {}

    @contextmanager
    def listen(self, session_id: str, *, drafts: bool = False) -> Iterator[asyncio.Event]:
        audience = self.audiences.setdefault(session_id, Audience())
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

    def notify(self, session_id: str, *, draft_only: bool = False) -> None:
        if audience := self.audiences.get(session_id):
            for changed in audience.watchers if draft_only else audience.listeners:
                changed.set()
