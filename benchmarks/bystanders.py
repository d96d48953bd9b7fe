"""The processes around a system whose CPU is not its own: the model, relays and a collector."""

import os
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from toolrail_cli.stack.children import Child, child

ROOT = Path(__file__).parent.parent
Address = TypeVar("Address", int, Path)
"""A port on loopback, or a Unix socket."""


class Bystanders(ExitStack):
    """Each runs from when it is asked for until the end of the block."""

    def __init__(self, delay_ms: float = 0) -> None:
        super().__init__()
        self.delay_ms = delay_ms
        self.pids: set[int] = set()

    def model(self) -> str:
        """Start the scripted model, a hop away, and give its URL."""
        return f"http://127.0.0.1:{self.hop(self._serve('model'))}/v1"

    def collector(self) -> str:
        """Start an OTLP receiver, and give its URL."""
        return f"http://127.0.0.1:{self._serve('collector')}"

    def hop(self, server: Address) -> Address:
        """Where a client reaches this server with the delay added each way, if there is one."""
        if not self.delay_ms:
            return server
        if isinstance(server, int):
            front = free_port()
        else:  # by the same name, since Postgres's clients are told only the folder
            front = Path(self.enter_context(tempfile.TemporaryDirectory())) / server.name
        wait_for(self._start("relay", self.delay_ms, front, server), front)
        return front

    def _serve(self, module: str) -> int:
        port = free_port()
        wait_for(self._start(module, port), port)
        return port

    def _start(self, module: str, *arguments: object) -> Child:
        argv = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
        started = self.enter_context(child(f"The {module}", argv, log=None, cwd=ROOT))
        self.pids.add(started.process.pid)
        return started


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(server: Child, address: Address) -> None:
    def accepts() -> bool:
        if isinstance(address, Path):
            return address.exists()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", address)) == 0

    server.wait_until(accepts, seconds=120)


def folder_on_disk() -> tempfile.TemporaryDirectory[str]:
    """/tmp is often in memory, where an fsync costs nothing."""
    return tempfile.TemporaryDirectory(prefix="benchmark-", dir=os.getenv("TMPDIR", "/var/tmp"))
