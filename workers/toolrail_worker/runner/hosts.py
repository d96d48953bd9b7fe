"""How an attempt in a runner reaches its worker, with progress, checkpoints and files."""

import asyncio
import io
import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future

from toolrail.files import File
from toolrail.hosts import DONE
from toolrail.v1.event_pb2 import CallProgress
from toolrail.v1.file_pb2 import FileInfo
from toolrail.v1.runner_pb2 import FromRunner, Job, Notice, ToRunner
from toolrail.v1.transport_pb2 import Checkpoint
from toolrail_worker.frames import frame, read_frame
from toolrail_worker.runner.scopes import Scope

PROGRESS_SECONDS = 0.1
"""Progress is sent at once, and then the latest at most this often."""

_ENDED = "ctx.checkpoint() was called after its attempt had ended, or in a forked process."


class _RunnerHost(ABC):
    def __init__(self, job: Job) -> None:
        self._job = job
        self._pid = os.getpid()
        self._is_closed = False
        self._lock = threading.RLock()
        """Over sending, and over all that follows."""
        self._serial = 0
        self._unsent: CallProgress | None = None
        self._is_resting = False

    def progress(self, progress: CallProgress) -> None:
        if os.getpid() == self._pid:  # a forked child shares our socket, but not our lock
            with self._lock:
                self._unsent = progress
                if not self._is_resting:
                    self._send_progress()

    def read_file(self, file: FileInfo) -> bytes:
        return self._job.contents[file.sha256]

    def keep_files(self, files: Iterable[File]) -> None:
        given = self._job.contents  # these are stored already
        self._send(
            Notice(contents={e.info.sha256: e.data for e in files if e.info.sha256 not in given})
        )

    def _send_progress(self) -> None:
        """What is unsent when the attempt ends goes with its outcome."""
        with self._lock:
            progress, self._unsent = self._unsent, None
            self._is_resting = progress is not None
            if progress is not None and not self._is_closed:
                self._send(Notice(progress=progress))
                self._later(self._send_progress)

    def _send_checkpoint(self, value: str) -> None:
        with self._lock:
            self._serial += 1
            token = self._job.attempt.token
            self._send(Notice(checkpoint=Checkpoint(token=token, serial=self._serial, value=value)))

    def _send(self, notice: Notice) -> None:
        notice.token = self._job.attempt.token
        with self._lock:
            self._write(frame(FromRunner(notice=notice)))

    @abstractmethod
    def _write(self, data: bytes) -> None: ...

    @abstractmethod
    def _later(self, callback: Callable[[], None]) -> None: ...


class IsolatedHost(_RunnerHost):
    """The process is the call's own, so a checkpoint blocks, whether or not it is awaited."""

    def __init__(self, job: Job, link: socket.socket, stream: io.BufferedReader) -> None:
        super().__init__(job)
        self._link, self._stream = link, stream
        self._reading = threading.Lock()
        self._saved = 0
        self._timer: threading.Timer | None = None

    def checkpoint(self, value: str) -> Awaitable[None]:
        if os.getpid() != self._pid:
            raise RuntimeError(_ENDED)
        with self._reading:
            if self._is_closed:
                raise RuntimeError(_ENDED)
            self._send_checkpoint(value)
            self._until_saved()
        return DONE

    def close(self) -> None:
        """After this, no thread that the call left behind uses the socket."""
        with self._reading, self._lock:
            self._is_closed = True
            self._until_saved()
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def _until_saved(self) -> None:
        while self._saved < self._serial:
            if (message := read_frame(self._stream)) is None:
                os._exit(1)  # the worker has gone, and the tool must not go on unsaved
            self._saved = ToRunner.FromString(message).saved[-1].serial

    def _write(self, data: bytes) -> None:
        self._link.sendall(data)

    def _later(self, callback: Callable[[], None]) -> None:
        self._timer = threading.Timer(PROGRESS_SECONDS, callback)
        self._timer.start()


class SharedHost(_RunnerHost):
    """The loop is not the call's to block, so on it a checkpoint suspends the call's tasks."""

    def __init__(
        self, job: Job, scope: Scope, writer: asyncio.StreamWriter, loop: asyncio.AbstractEventLoop
    ) -> None:
        super().__init__(job)
        self._scope, self._writer, self._loop = scope, writer, loop
        self._thread = threading.get_ident()
        self._waiters: dict[int, Future[None]] = {}

    def checkpoint(self, value: str) -> Awaitable[None]:
        if os.getpid() != self._pid:
            raise RuntimeError(_ENDED)
        saved: Future[None] = Future()
        with self._lock:
            self._send_checkpoint(value)  # even while the call unwinds, since its hook needs it
            if self._is_closed:
                raise RuntimeError(_ENDED)
            self._waiters[self._serial] = saved
        if threading.get_ident() != self._thread:
            saved.result()
            return DONE
        self._scope.saving = asyncio.wrap_future(saved)
        return ctx_checkpoint(self._scope.saving)

    def on_saved(self, serial: int) -> None:
        with self._lock:
            for each in [each for each in self._waiters if each <= serial]:
                self._waiters.pop(each).set_result(None)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._waiters:
                self._waiters.popitem()[1].cancel()

    def _write(self, data: bytes) -> None:
        if threading.get_ident() == self._thread:
            self._writer.write(data)
        else:
            self._loop.call_soon_threadsafe(self._writer.write, data)

    def _later(self, callback: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(self._loop.call_later, PROGRESS_SECONDS, callback)


async def ctx_checkpoint(saving: asyncio.Future[None]) -> None:
    """If a tool does not await this, Python warns of it by this name, at the tool's own line."""
    await asyncio.shield(saving)
