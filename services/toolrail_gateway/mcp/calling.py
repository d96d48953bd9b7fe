"""Seeing one `tools/call` through: its turn, its progress, a person's approval, and a cancel."""

import asyncio
import hashlib
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import anyio

from toolrail.batches import Batch, ExecuteOptions
from toolrail.errors import RequestError
from toolrail.lifetime import background
from toolrail.requesting import invalid
from toolrail.telling import awaited
from toolrail.v1.event_pb2 import CallProgress
from toolrail.views import Call, RunStatus
from toolrail_gateway.callers import Caller

Report = Callable[[float, float | None, str | None], Awaitable[None]]

_EVERYTHING = ("*", "agent:*")
_LEAST_PROGRESS = 1e-6
_CANCEL_SECONDS = 10
_MOST_IN_DOUBT = 10_000


@dataclass(frozen=True)
class Peer:
    """An MCP client, and what it was set up with."""

    caller: Caller
    agent: str = ""
    tools: Sequence[str] = ()
    user: str = ""
    context: Mapping[str, Any] | None = None
    conversation: str = ""
    """With none, each call has a session to itself and its repeats."""
    owner: str = ""
    """The user's tenant, or else the key. Another's conversation may have the same name."""

    @property
    def scope(self) -> Sequence[str] | None:
        return self.tools or (None if self.agent else _EVERYTHING)


class Calls:
    def __init__(self) -> None:
        self._turns = WeakValueDictionary[tuple[str, str, str], asyncio.Lock]()
        self._doubts = _Doubts()

    async def make(self, peer: Peer, name: str, arguments: object, report: Report | None) -> Call:
        """A session's calls queue here and not at the coordinator, so a cancel finds them."""
        id, asked = uuid.uuid4().hex, _identity(peer, name, arguments)
        made = {"type": "tool_use", "id": id, "name": name, "input": arguments}
        session_id = self._doubts.session_of(asked)
        options = ExecuteOptions(
            agent=peer.agent,
            tools=peer.scope,
            user=peer.user,
            context=peer.context,
            conversation=peer.conversation,
            session_id=session_id,
            request_id=id,
        )
        line = peer.owner, peer.user, peer.conversation or session_id or id
        async with self._turns.setdefault(line, asyncio.Lock()):
            try:
                with anyio.CancelScope(shield=True):  # until we know which run to cancel
                    batch = await peer.caller.start_batch(made, **options)
            except RequestError as error:
                if error.status == "NOT_FOUND":  # the session has been deleted
                    self._doubts.forget(asked, session_id)
                raise
            try:
                call = await _finish_as_asked(peer.caller, batch, report)
            except asyncio.CancelledError:
                self._doubts.note(asked, batch.session_id)  # first: a retry may be on its way
                with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(RequestError):
                    await peer.caller.cancel(batch)
                raise
        if call.error == "outcome_unknown":
            self._doubts.note(asked, batch.session_id)
        elif not call.error:
            self._doubts.forget(asked, batch.session_id)
        return call


class _Doubts:
    """Where lone calls were cut off. A repeat goes there, since only a session holds one back."""

    def __init__(self) -> None:
        self._sessions: dict[bytes | None, str] = {}

    def session_of(self, asked: bytes | None) -> str | None:
        return self._sessions.get(asked)

    def note(self, asked: bytes | None, session_id: str) -> None:
        if asked:
            self._sessions[asked] = session_id
        if len(self._sessions) > _MOST_IN_DOUBT:
            del self._sessions[next(iter(self._sessions))]

    def forget(self, asked: bytes | None, session_id: str | None) -> None:
        if self._sessions.get(asked) == session_id:
            self._sessions.pop(asked, None)


def _identity(peer: Peer, name: str, arguments: object) -> bytes | None:
    """Who asked for what, if the call is in no conversation."""
    if peer.conversation:
        return None
    asked = json.dumps([peer.owner, peer.user, name, arguments], sort_keys=True)
    return hashlib.sha256(asked.encode()).digest()


class _Progress:
    """MCP wants each report to be further on than the last, though a retry starts again."""

    def __init__(self, report: Report) -> None:
        self._report, self._last = report, -_LEAST_PROGRESS

    async def tell(self, progress: CallProgress) -> None:
        self._last = max(progress.fraction, self._last + _LEAST_PROGRESS)
        total = max(1, self._last) if progress.HasField("fraction") else None
        await self._report(self._last, total, progress.message or None)


async def _finish(caller: Caller, batch: Batch, progress: _Progress | None) -> Call:
    batch = await caller.finish(batch)
    if batch.status == RunStatus.WAITING:
        if progress:
            await progress.tell(CallProgress(message=" ".join(map(awaited, batch.pending))))
        batch = await caller.finish(batch, wait_for_people=True)
    return batch.calls[0]


async def _finish_as_asked(caller: Caller, batch: Batch, report: Report | None) -> Call:
    if not report:
        return await _finish(caller, batch, None)
    progress = _Progress(report)

    async def relay() -> None:
        with suppress(RequestError):  # the call does not depend on it
            after = (await caller.get_summary(batch.session_id)).events
            async for event in caller.watch(batch.session_id, after=after, follow=True):
                if event.HasField("call_progress"):
                    await progress.tell(event.call_progress)

    async with background(relay()):
        return await _finish(caller, batch, progress)


def read_context(source: str, text: str | None) -> Mapping[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(text or "{}"), dict):
            return values
    raise invalid(f"{source} must be a JSON object.")
