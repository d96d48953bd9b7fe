"""All that a driver reaches outside its log.

A live session gets the fleet. A what-if or a user's test gets other sources of replies and results,
and the same loop. Nothing here or in the driver needs a database, a broker or an HTTP client.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.catalog import Catalog
from toolrail_coordinator.core.replies import Reply
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session

Letter = tuple[pb.Event, str | None]
"""A command from the inbox, and the context that came with it."""


class Model(Protocol):
    @property
    def context(self) -> int | None: ...
    @property
    def can_constrain(self) -> bool: ...

    def settings_for(
        self, session: Session, tenant: str, max_tokens: int, *, is_aside: bool = False
    ) -> str: ...

    async def complete(
        self,
        body: bytes,
        session: Session,
        traceparent: str,
        reply: Reply,
        on_progress: Callable[[], None] = ...,
    ) -> None: ...


class Wrapping:
    """Another model, but for the `complete` that a subclass gives it."""

    def __init__(self, model: Model) -> None:
        self._model, self.context, self.can_constrain = model, model.context, model.can_constrain

    def settings_for(
        self, session: Session, tenant: str, max_tokens: int, *, is_aside: bool = False
    ) -> str:
        return self._model.settings_for(session, tenant, max_tokens, is_aside=is_aside)


class Attempter(ABC):
    """Takes one session's calls to their results. Unless it says otherwise, none starts early."""

    def __init__(self, session: Session, context: str | None) -> None:
        """`context` is None if it could not be decrypted."""
        self._session, self._latest_context = session, context
        self.earlier_contexts: list[str] = []
        """The last few that were replaced, which an attempt or a hook may still give away."""

    @property
    def context(self) -> str | None:
        """An earlier run's context may still be at hand, and is not this run's."""
        return self._latest_context if self._session.run.context_names else ""

    def replace_context(self, context: str | None) -> None:
        if self._latest_context and self._latest_context != context:
            self.earlier_contexts = [self._latest_context, *self.earlier_contexts[:3]]
        self._latest_context = context

    @abstractmethod
    async def run(self, call: Call) -> None:
        """Take the call's open attempt, or else a new one, to its end."""

    def progress(self) -> list[pb.CallProgress]:
        """The latest from each attempt that is open as of the last commit."""
        return []

    @property
    def started_early(self) -> int:
        return 0

    def start_early(self, made: pb.Call) -> bool:
        return False

    def keep_early(self) -> None:
        return

    def discard_early(self) -> None:
        return

    def disown(self) -> None:
        return


class Sessions(Protocol):
    """A session's parent and children. Each method returns once done, and is safe to repeat."""

    async def start_child(self, tenant: str, first: pb.Event, context: str | None) -> None: ...
    async def tell(self, tenant: str, session_id: str, command: pb.Event) -> None: ...

    async def follow(self, session_id: str, then: Callable[[pb.CallProgress], None]) -> None:
        """Pass on each new progress of its calls, until cancelled."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    catalog: Callable[[], Catalog]
    model: Callable[[str], Awaitable[Model]]
    """By name. It raises `ModelError` if that one cannot be used."""
    attempts: Attempter
    read_inbox: Callable[[], Awaitable[list[Letter]]]
    sessions: Sessions | None
    """If None, `attempts` gives the results of sub-agents too."""
    on_transient: Callable[[], None] = lambda: None
    """Told when the model has written more of its reply, or a sub-agent has made progress."""
