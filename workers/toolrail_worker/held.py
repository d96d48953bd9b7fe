"""An attempt that this worker holds, from its delivery until it is told to forget it."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from toolrail.v1 import transport_pb2 as wire
from toolrail.v1.catalog_pb2 import EFFECT_WRITE, Tool
from toolrail.v1.event_pb2 import CallProgress, Outcome
from toolrail.v1.runner_pb2 import Notice, ToRunner


@dataclass(slots=True, eq=False)
class Held:
    tool: Tool
    attempt: wire.Attempt
    coordinator: str
    is_stale: bool
    nonce: bytes = field(default_factory=lambda: os.urandom(8))
    phase: wire.Phase.ValueType = wire.PHASE_QUEUED
    since: float = field(default_factory=time.monotonic)
    """When it was delivered, or else when it ended."""
    is_granted: bool = False
    is_parked: bool = False
    """Its coordinator is silent, so it takes up no room while it asks."""
    is_isolated: bool = False
    started_ns: int = 0
    deadline: float = 0
    verdict: Outcome | None = None
    """Why we are killing it."""
    outcome: Outcome | None = None
    ticket: bytes = b""
    """What is reported in place of a large outcome, once that is staged."""
    transfer: asyncio.Task[None] | None = None
    contents: dict[str, bytes] = field(default_factory=dict)
    """By SHA-256, the files that it takes until it starts, and then those yet to be stored."""
    progress: CallProgress | None = None
    checkpoint: wire.Checkpoint | None = None
    """Its latest, until that is committed."""

    @property
    def token(self) -> bytes:
        return self.attempt.token

    @property
    def is_write(self) -> bool:
        return self.tool.effect == EFFECT_WRITE and not (
            self.attempt.is_check or self.attempt.is_hook
        )

    def cancel_transfer(self) -> None:
        if self.transfer:
            self.transfer.cancel()
            self.transfer = None

    def start(self, message: ToRunner) -> None:
        """Add its job to a message."""
        self.phase, self.started_ns = wire.PHASE_RUNNING, time.time_ns()
        job = message.start.add(tool=self.tool.name, deadline=self.deadline)
        job.attempt.CopyFrom(self.attempt)  # a constructor would serialize and parse it
        if self.contents:
            job.contents.update(self.contents)
            self.contents = {}

    def take(self, notice: Notice) -> None:
        self.contents.update(notice.contents)
        if notice.HasField("progress"):
            self.progress = notice.progress
        if notice.checkpoint.serial > (self.checkpoint.serial if self.checkpoint else 0):
            self.checkpoint = notice.checkpoint


OnTurn = Callable[[Held], None]
"""A process is ready for the attempt. The lane then expects `start` or `withdraw`."""
OnEnd = Callable[[Held, Outcome], None]
OnNotice = Callable[[Notice], None]
