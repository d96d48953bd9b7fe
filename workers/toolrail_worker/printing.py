"""Passing on what the app's processes print, without the secrets.

Each process writes to pipes of its own, which its subprocesses inherit, so no other's output comes
between the halves of a secret. The worker reads them, so nothing is lost when one is killed. It
does so in threads: a slow terminal then holds up only whoever prints.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from toolrail_worker.contexts import Contexts

_STDOUT, _STDERR = 1, 2
_CHUNK_BYTES = 2**16


class Printing:
    def __init__(self, contexts: Contexts, stdout: int | None = None) -> None:
        self.contexts = contexts
        self._stdout = stdout or _STDOUT
        self._threads: list[threading.Thread] = []

    @contextmanager
    def pipes(self) -> Iterator[tuple[int, int]]:
        """A stdout and a stderr to hand to a process. If ours are one file, so are they."""
        out = self._pipe(self._stdout)
        err = os.dup(out) if os.path.sameopenfile(self._stdout, _STDERR) else self._pipe(_STDERR)
        try:
            yield out, err
        finally:
            os.close(out)
            os.close(err)

    def finish(self, seconds: float) -> None:
        """Wait for the last words of processes that have gone."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _pipe(self, target: int) -> int:
        source, theirs = os.pipe()
        thread = threading.Thread(target=self._pass_on, args=(source, target), daemon=True)
        self._threads = [*(each for each in self._threads if each.is_alive()), thread]
        thread.start()
        return theirs

    def _pass_on(self, source: int, target: int) -> None:
        """While there are secrets, an unfinished line waits: it may end with the start of one."""
        rest = b""
        with open(source, "rb", buffering=0) as pipe:
            while chunk := pipe.read(_CHUNK_BYTES):
                data, longest = self.contexts.scrub(rest + chunk)
                end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 if longest else len(data)
                if len(data) - end > 2 * longest + _CHUNK_BYTES:
                    end = len(data) - longest
                _write(target, data[:end])
                rest = data[end:]
        _write(target, rest)


def _write(target: int, data: bytes) -> None:
    with suppress(OSError):  # a log that has gone must not stop the tools
        while data:
            data = data[os.write(target, data) :]
