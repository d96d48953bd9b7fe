"""Decoding a streamed chat completion. The result does not depend on where the bytes are cut.

A stream that ends with no finish reason is a reply if it has calls, since their JSON shows whether
they are whole. Prose cannot show that, so it needs `[DONE]`.
"""

import codecs
from contextlib import suppress
from typing import Any

from toolrail.payloads import storable
from toolrail.v1.event_pb2 import ModelFailed, Usage
from toolrail_coordinator.core.decoding.chunks import read_chunk
from toolrail_coordinator.core.decoding.fragments import Assembly, WrittenCall
from toolrail_coordinator.core.decoding.sse import DONE, Framing
from toolrail_coordinator.core.decoding.text_calls import has_calls

__all__ = [
    "CUT_OFF",
    "REPLACEMENT",
    "ModelError",
    "Reply",
    "WrittenCall",
    "check_calls",
    "error_text",
    "is_transient_status",
]

MAX_STREAM_BYTES = 256 * 2**20
MAX_TEXT_CHARACTERS = 16 * 2**20
MAX_CALLS = 2000
REPLACEMENT = "\ufffd"
CUT_OFF = ("length", "content_filter")
"""The finish reasons of a reply that the model did not finish."""

_MOST_UNFINISHED_TEXT = 2**17
_OTHER_WORDS_FOR_LENGTH = ("max_tokens", "max_output_tokens", "model_length")


class ModelError(Exception):
    """A request gave no usable reply."""

    def __init__(self, message: str, *, transient: bool, retry_after: float = 0) -> None:
        super().__init__(message)
        self.failed = ModelFailed(
            message=storable(message), transient=transient, retry_after_seconds=retry_after
        )


class _Text:
    """Pieces of text. Half of a surrogate pair waits for its other half, or becomes U+FFFD."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.size = 0
        self.was_altered = False
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")

    def add(self, piece: str, *, is_last: bool = False) -> None:
        if text := self._decoder.decode(piece.encode("utf-16-le", "surrogatepass"), is_last):
            self.size += len(text)
            if self.size > MAX_TEXT_CHARACTERS:
                message = (
                    f"The reply's text is past the limit of {MAX_TEXT_CHARACTERS // 2**20} MiB."
                )
                raise ModelError(message, transient=False)
            self.pieces.append(text)
            if REPLACEMENT in text and text.count(REPLACEMENT) > piece.count(REPLACEMENT):
                self.was_altered = True

    def __str__(self) -> str:
        return "".join(self.pieces)


class Reply:
    """Feed it the response's bytes, then close it. Either step may raise `ModelError`."""

    def __init__(self) -> None:
        self._framing = Framing()
        self._assembly = Assembly()
        self._size = 0
        self.text = _Text()
        self.reasoning = _Text()
        self.calls = self._assembly.calls
        self.finish_reason = ""
        self.usage = Usage()
        self.done = False
        self.first_token_seconds = 0.0
        """Set by whoever feeds it, having a clock."""
        self.is_stand_in = False
        """Whether a trial filled it in, and no model was asked."""

    @property
    def size(self) -> int:
        """How many characters the model has written."""
        return self.text.size + self.reasoning.size + sum(each.size for each in self.calls)

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > MAX_STREAM_BYTES:
            limit = MAX_STREAM_BYTES // 2**20
            raise ModelError(f"The model's reply is larger than {limit} MiB.", transient=False)
        for kind, event in self._framing.feed(data):
            self._read_event(kind, event)

    def close(self) -> None:
        for kind, event in self._framing.close():
            self._read_event(kind, event)
        self.text.add("", is_last=True)
        self.reasoning.add("", is_last=True)
        if not (self.done or self.finish_reason or self.calls or self._has_calls_in_text()):
            raise ModelError("The model's stream ended before its reply did.", transient=True)

    def _has_calls_in_text(self) -> bool:
        """This runs on the event loop, so a long text counts as broken off."""
        return self.text.size <= _MOST_UNFINISHED_TEXT and has_calls(str(self.text))

    def _read_event(self, kind: bytes, data: bytes) -> None:
        if self.done or data == DONE:
            self.done = True
            return
        if kind == b"error":
            raise _reported(_error_body(data))
        if kind not in (b"", b"message") and not data.startswith(b"{"):  # such as a ping
            return
        try:
            self._read_chunk(read_chunk(data))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError(
                f"The model server sent something other than a chat completion: {data[:200]!r}.",
                transient=True,
            ) from error

    def _read_chunk(self, chunk: dict[str, Any]) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise _reported(chunk)
        if usage := chunk.get("usage"):
            self._read_usage(usage)
        for choice in chunk.get("choices") or ():
            if delta := choice.get("delta"):
                self._read_delta(delta)
            elif message := choice.get("message"):
                self._read_message(message)
            if reason := choice.get("finish_reason"):
                self._finish(storable(reason).lower())

    def _read_usage(self, usage: Any) -> None:
        with suppress(ValueError, TypeError, AttributeError):  # the reply is good without it
            self.usage = Usage(
                prompt_tokens=usage.get("prompt_tokens"),
                completion_tokens=usage.get("completion_tokens"),
                cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
            )

    def _read_message(self, message: dict[str, Any]) -> None:
        """A completion that was not streamed. After deltas, it would only repeat them."""
        if self.text.pieces or self.calls:
            return
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        self._read_delta(message)
        self.finish_reason = self.finish_reason or "stop"

    def _read_delta(self, delta: dict[str, Any]) -> None:
        if text := delta.get("content") or delta.get("refusal"):
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text if part.get("type") == "text")
            self.text.add(text)
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            self.reasoning.add(reasoning)
        if fragments := delta.get("tool_calls"):
            for each in fragments:
                self._read_fragment(each.get("index"), each.get("id"), each.get("function") or {})
        elif function := delta.get("function_call"):
            self._read_fragment(None, None, function)

    def _read_fragment(self, index: Any, id: Any, function: dict[str, Any]) -> None:
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(arguments, str):
            raise TypeError("its arguments are not text")
        self._assembly.add(index, str(id or ""), str(name), arguments)
        check_calls(len(self.calls))

    def _finish(self, reason: str) -> None:
        if reason in ("abort", "error"):
            raise ModelError("The model server gave up on the reply.", transient=True)
        if self.finish_reason not in CUT_OFF:  # a later "stop" does not make the reply whole
            self.finish_reason = "length" if reason in _OTHER_WORDS_FOR_LENGTH else reason


def check_calls(count: int) -> None:
    if count > MAX_CALLS:
        raise ModelError(f"The reply is past the limit of {MAX_CALLS:,} calls.", transient=False)


def _error_body(data: bytes) -> Any:
    try:
        return read_chunk(data)
    except (ValueError, RecursionError):
        return data.decode(errors="replace")


def _reported(body: Any) -> ModelError:
    match body:
        case {"error": {"code": int(code)}} | {"code": int(code)}:
            transient = is_transient_status(code)
        case _:
            transient = True
    message = f"The model server reported an error: {error_text(body)}"
    return ModelError(message, transient=transient)


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or status >= 500


def error_text(body: Any) -> str:
    """The message in a server's error body, whether that is flat or nested."""
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return " ".join(str(body).split())[:500]
