"""The model's request, kept as bytes that only grow, so that servers' prefix caches hit.

These bytes are hashed into the log. Changing how an existing event is rendered breaks the replay
of stored sessions, so new wording belongs in a new event.
"""

import hashlib
import json
from collections.abc import Mapping

from toolrail.payloads import to_json
from toolrail.v1.event_pb2 import AgentPinned, CallEnded, ModelReplied, ModelRequested

_STREAMING = b'"stream":true,"stream_options":{"include_usage":true}}'


class Prompt:
    def __init__(self) -> None:
        self._opening = b'{"messages":['
        self._messages = bytearray()
        self._pinned = AgentPinned()
        self._tools: dict[bool, bytes] = {}
        self._hash = hashlib.sha256(self._opening)

    def pin(self, pinned: AgentPinned) -> None:
        self._opening = b'{"messages":['
        if instructions := pinned.agent.instructions:
            self._opening += to_json({"role": "system", "content": instructions}).encode() + b","
        self._hash = hashlib.sha256(self._opening + self._messages)
        self._pinned, self._tools = pinned, {False: _render_tools(pinned, False)}
        if pinned.grammar_schemas:  # parsed now, so that a damaged one fails the fold
            self._tools[True] = _render_tools(pinned, True)

    def add_input(self, text: str) -> None:
        self._add({"role": "user", "content": text})

    def add_reply(self, reply: ModelReplied) -> None:
        if not reply.calls:
            self._add({"role": "assistant", "content": reply.text})
            return
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in reply.calls
        ]
        self._add({"role": "assistant", "content": reply.text or None, "tool_calls": calls})

    def add_result(self, call_id: str, result: CallEnded) -> None:
        if result.HasField("failure"):
            failure = result.failure
            content = to_json(
                {"error": failure.error, "message": failure.message, "retryable": failure.retryable}
            )
        else:
            content = result.outcome.result
        self._add({"role": "tool", "tool_call_id": call_id, "content": content})

    def body(self, request: ModelRequested) -> bytes:
        return b"".join((self._opening, self._messages, self._closing(request)))

    def request_digest(self, request: ModelRequested) -> bytes:
        """The hash of the body, at a cost that does not grow with the session."""
        return self._digest(self._closing(request))

    def ending_digest(self, memory: Mapping[str, str], output: str | None) -> bytes:
        ending = to_json(sorted(memory.items())) + ("" if output is None else to_json(output))
        return self._digest(ending.encode())

    def _add(self, message: Mapping[str, object]) -> None:
        encoded = (b"," if self._messages else b"") + to_json(message).encode()
        self._messages += encoded
        self._hash.update(encoded)

    def _closing(self, request: ModelRequested) -> bytes:
        if (constrained := request.constrained) not in self._tools:
            self._tools[constrained] = _render_tools(self._pinned, constrained)
        tools = b"" if request.without_tools else self._tools[constrained]
        return b"".join((b"],", tools, request.settings[1:-1].encode(), b",", _STREAMING))

    def _digest(self, closing: bytes) -> bytes:
        whole = self._hash.copy()
        whole.update(closing)
        return whole.digest()[:16]


def _render_tools(pinned: AgentPinned, constrained: bool) -> bytes:
    tools = []
    for tool in pinned.tools:
        schema = (constrained and pinned.grammar_schemas.get(tool.name)) or tool.parameters
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": json.loads(schema),
        }
        strict = {"strict": True} if constrained else {}
        tools.append({"type": "function", "function": function | strict})
    return f'"tools":{to_json(tools)},'.encode() if tools else b""
