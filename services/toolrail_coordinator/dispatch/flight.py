"""An attempt that has been sent and not yet settled, as its coordinator knows it."""

import asyncio
from dataclasses import dataclass, field

from toolrail.transport import LARGE_BYTES
from toolrail.v1.catalog_pb2 import Tool
from toolrail.v1.event_pb2 import CallProgress, Ending, Outcome
from toolrail.v1.transport_pb2 import Attempt, Checkpoint, GoAhead, Progress


@dataclass(slots=True, eq=False)
class Flight:
    tenant: str
    tool: Tool
    attempt: Attempt
    is_gated: bool
    """Whether its go-ahead needs a decision. A read with no limits gets one for the asking."""

    stub: Attempt | None = None
    """What goes through Redis in place of a large attempt, once that is staged."""
    uses_staging: bool = False
    is_queued: bool = False
    """In a Celery queue, as far as we know."""
    is_adopted: bool = False
    """Sent by a former owner, and its worker has yet to answer us."""
    worker: str = ""
    nonce: bytes = b""
    """With `worker`, the one delivery that counts, should there be several."""
    ask: GoAhead | None = None
    """The answer to its latest ask, until one is chosen."""
    go_ahead: GoAhead | None = None
    may_have_started: bool = False
    is_staging_outcome: bool = False
    is_stopping: bool = False
    progress: CallProgress | None = None
    checkpoint: Checkpoint | None = None
    """The latest that its worker has reported, until that is acknowledged."""
    checkpoint_serial: int = 0
    outcome: Outcome | None = None
    is_closed: bool = False

    # Time is counted in beats that this process was awake for, so its own pause blames nobody.
    silent_beats: int = 0
    waiting_beats: int = 0
    opening_beats: int = 0
    running_beats: int = 0

    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def token(self) -> bytes:
        return self.attempt.token

    @property
    def message(self) -> Attempt:
        return self.stub or self.attempt

    @property
    def is_large(self) -> bool:
        return self.message.ByteSize() > LARGE_BYTES

    @property
    def was_never_taken(self) -> bool:
        return self.is_closed and not self.worker

    def note(self, news: Progress) -> None:
        """Take in what the tool has said. A report may be a repeat, or older than the last."""
        if news.HasField("call_progress") and news.call_progress != self.progress:
            self.progress = news.call_progress
            self.changed.set()
        if news.HasField("checkpoint") and news.checkpoint.serial >= self.checkpoint_serial:
            self.checkpoint, self.checkpoint_serial = news.checkpoint, news.checkpoint.serial
            self.may_have_started = True
            self.changed.set()

    def end(self, outcome: Outcome) -> None:
        self.outcome, self.is_queued = outcome, False
        self.changed.set()

    def give_up(self, ending: Ending.ValueType, cause: str) -> None:
        self.end(Outcome(ending=ending, cause=cause, worker=self.worker, progress=self.progress))
