"""Seeing one `tools/call` through: its turn, its progress, a person's approval, and a cancel."""

import asyncio
import hashlib
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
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
        self._in_doubt: dict[bytes, str] = {}
        """The conversations of lone calls that were cut off, by who asked for what."""

    async def make(self, peer: Peer, name: str, arguments: object, report: Report | None) -> Call:
        """A lone call's repeat goes to the same session, which alone can hold a write back."""
        if peer.conversation:
            return await self._make(peer, name, arguments, report)
        asked = json.dumps([peer.owner, peer.user, name, arguments], sort_keys=True)
        key = hashlib.sha256(asked.encode()).digest()
        conversation = self._in_doubt.get(key) or f"mcp {uuid.uuid4()}"
        peer = replace(peer, conversation=conversation)
        call = await self._make(peer, name, arguments, report, partial(self._doubt, key, peer))
        if call.error == "outcome_unknown":
            self._doubt(key, peer)
        elif not call.error and self._in_doubt.get(key) == conversation:
            del self._in_doubt[key]
        return call

    def _doubt(self, key: bytes, peer: Peer) -> None:
        self._in_doubt[key] = peer.conversation
        if len(self._in_doubt) > _MOST_IN_DOUBT:
            del self._in_doubt[next(iter(self._in_doubt))]

    async def _make(
        self,
        peer: Peer,
        name: str,
        arguments: object,
        report: Report | None,
        on_cancel: Callable[[], None] = lambda: None,
    ) -> Call:
        """A conversation's calls queue here and not at the coordinator, so a cancel finds them."""
        id = uuid.uuid4().hex
        made = {"type": "tool_use", "id": id, "name": name, "input": arguments}
        options = ExecuteOptions(
            agent=peer.agent,
            tools=peer.scope,
            user=peer.user,
            context=peer.context,
            conversation=peer.conversation,
            request_id=id,
        )
        conversation = peer.owner, peer.user, peer.conversation
        async with self._turns.setdefault(conversation, asyncio.Lock()):
            with anyio.CancelScope(shield=True):  # until we know which run to cancel
                batch = await peer.caller.start_batch(made, **options)
            try:
                if report:
                    return await _finish_aloud(peer.caller, batch, _Progress(report))
                return await _finish(peer.caller, batch, None)
            except asyncio.CancelledError:
                on_cancel()  # at once, since the client's retry may be on its way
                with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(RequestError):
                    await peer.caller.cancel(batch)
                raise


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


async def _finish_aloud(caller: Caller, batch: Batch, progress: _Progress) -> Call:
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
