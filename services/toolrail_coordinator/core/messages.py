"""One message of the prompt. It is rendered only if a request needs it.

These bytes are hashed into the log. Changing how an existing event is rendered breaks the replay
of stored sessions, so new wording belongs in a new event.
"""

import hashlib
from dataclasses import dataclass, field

from toolrail.forms import failure_text
from toolrail.payloads import to_json
from toolrail.v1.event_pb2 import CallEnded, Clip, ModelReplied, RunStarted
from toolrail_coordinator.core.tokens import estimate


@dataclass(slots=True, eq=False)
class _Rendered:
    _encoded: bytes = field(default=b"", init=False)
    _tokens: int = field(default=0, init=False)

    @property
    def encoded(self) -> bytes:
        self._encoded = self._encoded or to_json(self.fields()).encode()
        return self._encoded

    @property
    def tokens(self) -> int:
        if not self._tokens:  # the model reads the content, not its JSON
            fields = self.fields()
            content = str(fields.pop("content") or "")
            self._tokens = estimate(content.encode()) + estimate(to_json(fields).encode())
        return self._tokens

    def fields(self) -> dict[str, object]:
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Said(_Rendered):
    """The user's input, or a note of ours."""

    text: str
    run: int = 0
    """For input, its run's place in the session, from 1."""

    def fields(self) -> dict[str, object]:
        return {"role": "user", "content": self.text}


@dataclass(slots=True, eq=False)
class Instructed(Said):
    """What the caller added to the instructions for a run."""


@dataclass(slots=True, eq=False)
class Replied(_Rendered):
    reply: ModelReplied

    def fields(self) -> dict[str, object]:
        if not self.reply.calls:
            return {"role": "assistant", "content": self.reply.text}
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in self.reply.calls
        ]
        return {"role": "assistant", "content": self.reply.text or None, "tool_calls": calls}


@dataclass(slots=True, eq=False)
class Result(_Rendered):
    call_id: str
    ended: CallEnded
    is_labelled: bool = False
    clip: Clip | None = None

    def cut(self, clip: Clip) -> None:
        self.clip, self._encoded, self._tokens = clip, b"", 0

    def fields(self) -> dict[str, object]:
        if clip := self.clip:
            content = text_of(self.ended)[: clip.kept] + clip.note if clip.kept else clip.note
        else:
            content = text_of(self.ended)
        label = f"[r{self.ended.call}]\n" if self.is_labelled else ""
        return {"role": "tool", "tool_call_id": self.call_id, "content": label + content}


Message = Said | Replied | Result


def said_with(taken: RunStarted, run: int = 0) -> list[Said]:
    """The messages that an input brings."""
    added = taken.instructions
    before = [Instructed(added.heading + added.text, run)] if added.heading or added.text else []
    return [*before, Said(taken.input, run)]


def text_of(ended: CallEnded) -> str:
    """The whole of what the model is given for a call."""
    return failure_text(ended.failure) if ended.HasField("failure") else ended.outcome.result


def digest_of(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:8]
