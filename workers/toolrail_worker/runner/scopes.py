"""Which attempt the running code belongs to, in the shared lane."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, eq=False)
class Scope:
    """All that one attempt has set going."""

    token: bytes
    tool: str
    kill_at: float
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    stalled: float = 0
    """Seconds for which it has blocked the loop."""
    saving: asyncio.Future[None] | None = None
    """Its latest checkpoint. None of its tasks resumes until that is committed, awaited or not."""


current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
