"""Bytes to server-sent events, wherever the bytes are cut.

Beyond the standard, it takes what servers really send: events with no blank line between them or
after the last, llama.cpp's `error:` field, and a body that is JSON with no framing at all.
"""

import codecs

DONE = b"[DONE]"

Event = tuple[bytes, bytes]
"""Its type, which is usually empty, and its data."""


class Framing:
    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._follows_cr = False
        self._type = b""
        self._data: list[bytes] = []
        self._is_bare: bool | None = None
        """Whether the body is plain JSON. Its first line tells."""
        self._events: list[Event] = []

    def feed(self, data: bytes) -> list[Event]:
        """The events that these bytes complete."""
        self._events = []
        for line in self._lines(data):
            if line.startswith(b"data:"):
                self._is_bare = False
                self._add(line[5:].strip())
            elif line or self._is_bare:
                self._read_other(line)
            else:
                self._dispatch()
        return self._events

    def close(self) -> list[Event]:
        self.feed(b"\n\n")
        self._dispatch()
        return self._events

    def _lines(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        if self._follows_cr:
            data = data.removeprefix(b"\n")
        last = data[-1:]
        self._follows_cr = last == b"\r"
        lines = data.splitlines()
        rest = None if last in b"\r\n" else lines.pop()
        if lines and self._line:
            lines[0] = b"".join((*self._line, lines[0]))
            self._line.clear()
        if rest:
            self._line.append(rest)
        return lines

    def _read_other(self, line: bytes) -> None:
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        if self._is_bare is None and line:
            self._is_bare = line.startswith(b"{")
        field, _, value = line.partition(b":")
        if self._is_bare:
            self._add(line)
        elif not line:
            self._dispatch()
        elif field == b"data":
            self._add(value.strip())
        elif field == b"event":
            self._dispatch_if_whole()
            self._type = value.strip()
        elif field == b"error":
            self._dispatch()
            self._type, self._data = field, [value.strip()]

    def _add(self, data: bytes) -> None:
        if data == DONE:
            self._dispatch()
            self._events.append((b"", DONE))
        elif data:
            if self._data and data.startswith(b"{"):  # within one JSON value, `{` never follows `}`
                self._dispatch_if_whole()
            self._data.append(data)

    def _dispatch_if_whole(self) -> None:
        if self._data and self._data[-1].endswith(b"}"):
            self._dispatch()

    def _dispatch(self) -> None:
        if self._data or self._type == b"error":
            self._events.append((self._type, b"\n".join(self._data)))
            self._data.clear()
        self._type = b""
