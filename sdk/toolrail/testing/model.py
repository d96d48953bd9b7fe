"""A model whose replies a test gives."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from toolrail.agents import Agent
from toolrail.errors import ToolrailError
from toolrail.files import File
from toolrail.payloads import to_json
from toolrail.tools import Tool
from toolrail_coordinator.core.replies import Reply, WrittenCall
from toolrail_coordinator.core.state import Session

Request = dict[str, Any]


class ScriptError(ToolrailError, AssertionError):
    """The run did not take the replies that the test gave."""


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: str


Scripted = str | ScriptedCall | Sequence[ScriptedCall] | dict[str, Any] | BaseModel
"""An answer in prose, one or more calls, or a typed answer."""
Replies = Sequence[Scripted] | Callable[[Request], Scripted]


def call(tool: Tool[..., Any] | Agent | str, /, **arguments: Any) -> ScriptedCall:
    """A call for the model to make. A `File` stands for its reference."""
    name = tool if isinstance(tool, str) else tool.name
    return ScriptedCall(name, to_json(with_references(arguments, [])))


def with_references(value: Any, files: list[File]) -> Any:
    """The value with each file replaced by its reference, and added to `files`."""
    match value:
        case File():
            files.append(value)
            return value.id
        case dict():
            return {key: with_references(each, files) for key, each in value.items()}
        case list() | tuple():
            return [with_references(each, files) for each in value]
    return value


class ScriptedModel:
    context = None
    can_constrain = False

    def __init__(self) -> None:
        self.bodies: list[bytes] = []
        self._replies = deque[Scripted]()
        self._player: Callable[[Request], Scripted] | None = None

    def give(self, replies: Replies) -> None:
        """They replace any that were given before."""
        if isinstance(replies, str | ScriptedCall):
            raise ScriptError("`replies` must be a list, with one item for each step.")
        self._player = replies if callable(replies) else None
        self._replies = deque(() if callable(replies) else replies)

    def check_all_were_taken(self, reason: str) -> None:
        if self._replies:
            raise ScriptError(
                f"The run ended with {len(self._replies)} of `replies` left, from "
                f"{self._replies[0]!r:.200}. {reason}".rstrip()
            )

    def settings_for(
        self, session: Session, tenant: str, max_tokens: int, *, is_aside: bool = False
    ) -> str:
        return to_json({"model": session.agent.name})

    async def complete(
        self,
        body: bytes,
        session: Session,
        traceparent: str,
        reply: Reply,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.bodies.append(body)
        if not (self._player or self._replies):
            raise ScriptError(
                f"The model of {session.agent.name!r} was asked again, and `replies` has no more. "
                f"It had just read: {json.loads(body)['messages'][-1]['content']!r:.500}"
            )
        scripted = self._player(json.loads(body)) if self._player else self._replies.popleft()
        _write(scripted, reply, session)


def _write(scripted: Scripted, reply: Reply, session: Session) -> None:
    reply.finish_reason = "stop"
    if isinstance(scripted, str | dict | BaseModel):
        reply.text.add(scripted if isinstance(scripted, str) else to_json(scripted))
        return
    calls = scripted if isinstance(scripted, list | tuple) else [scripted]
    for number, each in enumerate(calls, len(session.calls) + 1):
        if not isinstance(each, ScriptedCall):
            raise ScriptError(
                f"{each!r:.200} is no reply. Give text, or call(...), or a list of those calls."
            )
        reply.calls.append(WrittenCall(f"call_{number}", each.name, [each.arguments]))
