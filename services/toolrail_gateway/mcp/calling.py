"""Seeing one `tools/call` through: its session, its turn, and a cancel."""

import asyncio
import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import anyio

from toolrail.batches import ExecuteOptions
from toolrail.errors import RequestError
from toolrail.requesting import invalid
from toolrail.views import Call
from toolrail_gateway.callers import Caller
from toolrail_gateway.mcp.lines import Lines
from toolrail_gateway.mcp.parties import Member, Report

_EVERYTHING = ("*", "agent:*")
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
    key: str = ""
    """Its id."""

    @property
    def scope(self) -> Sequence[str] | None:
        return self.tools or (None if self.agent else _EVERYTHING)


class Calls:
    def __init__(self) -> None:
        self._lines = Lines()
        self._doubts = _Doubts()

    async def make(self, peer: Peer, name: str, arguments: object, report: Report | None) -> Call:
        asked = _identity(peer, name, arguments)
        session_id = self._doubts.session_of(asked)
        options = ExecuteOptions(
            agent=peer.agent,
            tools=peer.scope,
            user=peer.user,
            context=peer.context,
            conversation=peer.conversation,
            session_id=session_id,
        )
        member = Member(peer.caller, peer.key, options, name, arguments, report)
        line = peer.owner, peer.user, peer.conversation or session_id or member.id
        with self._lines.joined(line, member) as party:
            try:
                call = await member.ended
            except RequestError as error:
                if error.status == "NOT_FOUND":  # the session has been deleted
                    self._doubts.forget(asked, session_id)
                raise
            except asyncio.CancelledError:
                with anyio.CancelScope(shield=True):  # until we know which run to cancel
                    batch = await party.batch_with(member)
                if batch:
                    self._doubts.note(asked, batch.session_id)  # first: a retry may be on its way
                    with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(RequestError):
                        await party.cancel(member, batch)
                raise
        if call.error == "outcome_unknown":
            self._doubts.note(asked, call.session_id)
        elif not call.error:
            self._doubts.forget(asked, call.session_id)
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


def read_context(source: str, text: str | None) -> Mapping[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(text or "{}"), dict):
            return values
    raise invalid(f"{source} must be a JSON object.")
