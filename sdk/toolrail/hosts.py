"""What a running attempt needs of the process that runs it. Not a public interface."""

from collections.abc import Awaitable, Generator, Iterable
from typing import Any, Protocol

from toolrail.files import File
from toolrail.v1.event_pb2 import CallProgress
from toolrail.v1.file_pb2 import FileInfo


class Host(Protocol):
    """Any of the tool's threads may call `progress` and `checkpoint`."""

    def progress(self, progress: CallProgress) -> None:
        """It may be called very often, and must not wait."""

    def checkpoint(self, value: str) -> Awaitable[None]:
        """Commit JSON text, which is empty for none. A host that blocks to do so gives `DONE`."""

    def read_file(self, file: FileInfo) -> bytes:
        """The bytes of one of the attempt's `files`."""

    def keep_files(self, files: Iterable[File]) -> None:
        """These are in the result that the attempt is about to give."""


class _Done:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


DONE: Awaitable[None] = _Done()


class LocalHost:
    """Keeps everything in memory, for an attempt that has no worker around it."""

    def __init__(self, contents: dict[str, bytes] | None = None) -> None:
        self.reported: list[CallProgress] = []
        self.checkpoints: list[str] = []
        self.contents = {} if contents is None else contents
        """The bytes of files, by their SHA-256."""

    def progress(self, progress: CallProgress) -> None:
        self.reported.append(progress)

    def checkpoint(self, value: str) -> Awaitable[None]:
        self.checkpoints.append(value)
        return DONE

    def read_file(self, file: FileInfo) -> bytes:
        return self.contents[file.sha256]

    def keep_files(self, files: Iterable[File]) -> None:
        self.contents.update({each.info.sha256: each.data for each in files})
