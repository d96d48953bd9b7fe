"""The model's request, kept as bytes that grow, so that servers' prefix caches hit.

Only a pin or a compaction changes what an earlier request held. These bytes are hashed into the
log, so how an existing event is rendered must never change.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from toolrail.payloads import to_json
from toolrail.v1.catalog_pb2 import Agent
from toolrail.v1.event_pb2 import AgentPinned, Clip, HistorySummarised, ModelRequested
from toolrail_coordinator.core.messages import Message, Result, Said
from toolrail_coordinator.core.tokens import estimate

_STREAMING = b'"stream":true,"stream_options":{"include_usage":true}}'


class Measured(NamedTuple):
    """The server's count of a request that held the first `messages` of today's."""

    messages: int = 0
    tokens: int = 0


class Prompt:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.measured = Measured()
        self._totals = [0]
        """The estimated tokens of the first n messages, as far as that has been asked."""
        self.pin(AgentPinned())

    def pin(self, pinned: AgentPinned) -> None:
        self._opening = b'{"messages":['
        if instructions := pinned.agent.instructions:
            self._opening += to_json({"role": "system", "content": instructions}).encode() + b","
        self._pinned, self._tools = pinned, {False: _render_tools(pinned, False)}
        if pinned.grammar_schemas:  # parsed now, so that a damaged one fails the fold
            self._tools[True] = _render_tools(pinned, True)
        self._fixed_tokens = 0
        self._start_again()

    def clip(self, clips: Iterable[Clip]) -> None:
        places = {
            m.ended.call: (at, m) for at, m in enumerate(self.messages) if isinstance(m, Result)
        }
        for clip in clips:
            place, result = places[clip.call]
            result.cut(clip)
            del self._totals[place + 1 :]
            if place < max(self._rendered, self.measured.messages):
                self._start_again()

    def summarise(self, summary: HistorySummarised) -> None:
        kept = [self.messages[place] for place in summary.kept]
        self.messages[: summary.messages] = [Said(summary.text), *kept]
        del self._totals[1:]
        self._start_again()

    @property
    def fixed_tokens(self) -> int:
        """An estimate of the instructions and the tools."""
        self._fixed_tokens = self._fixed_tokens or estimate(self._opening + self._tools[False])
        return self._fixed_tokens

    def message_tokens(self, count: int | None = None) -> int:
        """An estimate of the first `count` messages, or of them all."""
        count = len(self.messages) if count is None else count
        for message in self.messages[len(self._totals) - 1 : count]:
            self._totals.append(self._totals[-1] + message.tokens)
        return self._totals[count]

    @property
    def size(self) -> int:
        """In bytes, which no count of tokens exceeds."""
        self._render()
        return len(self._opening) + len(self._bytes) + len(self._tools[False])

    def body(self, request: ModelRequested) -> bytes:
        self._render()
        return b"".join((self._opening, self._bytes, self._closing(request)))

    def request_digest(self, request: ModelRequested) -> bytes:
        """The hash of the body, at a cost that does not grow with the session."""
        return self._digest(self._closing(request))

    def ending_digest(self, memory: Mapping[str, str], output: str | None) -> bytes:
        ending = to_json(sorted(memory.items())) + ("" if output is None else to_json(output))
        return self._digest(ending.encode())

    def _start_again(self) -> None:
        self._bytes, self._rendered, self.measured = bytearray(), 0, Measured()
        self._hash = hashlib.sha256(self._opening)

    def _render(self) -> None:
        for message in self.messages[self._rendered :]:
            encoded = b"," + message.encoded if self._bytes else message.encoded
            self._bytes += encoded
            self._hash.update(encoded)
        self._rendered = len(self.messages)

    def _closing(self, request: ModelRequested) -> bytes:
        if (constrained := request.constrained) not in self._tools:
            self._tools[constrained] = _render_tools(self._pinned, constrained)
        tools = b"" if request.without_tools else self._tools[constrained]
        return b"".join((b"],", tools, request.settings[1:-1].encode(), b",", _STREAMING))

    def _digest(self, closing: bytes) -> bytes:
        self._render()
        whole = self._hash.copy()
        whole.update(closing)
        return whole.digest()[:16]


def aside(instructions: str, text: str, settings: str) -> bytes:
    """A request that is no part of the conversation."""
    prompt = Prompt()
    prompt.pin(AgentPinned(agent=Agent(instructions=instructions)))
    prompt.messages.append(Said(text))
    return prompt.body(ModelRequested(settings=settings))


def shown_tools(pinned: AgentPinned, *, constrained: bool) -> list[dict[str, object]]:
    tools: list[dict[str, object]] = []
    for tool in pinned.tools:
        loosened = constrained and pinned.grammar_schemas.get(tool.name)
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": json.loads(loosened or tool.shown_parameters or tool.parameters),
        }
        strict = {"strict": True} if constrained else {}
        tools.append({"type": "function", "function": function | strict})
    return tools


def _render_tools(pinned: AgentPinned, constrained: bool) -> bytes:
    tools = shown_tools(pinned, constrained=constrained)
    return f'"tools":{to_json(tools)},'.encode() if tools else b""
