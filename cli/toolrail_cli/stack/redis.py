"""A private Redis on a Unix socket."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from toolrail_cli.stack.children import Child, child
from toolrail_cli.stack.programs import SERVERS, install
from toolrail_cli.stack.sockets import check_length


@dataclass(frozen=True)
class Redis:
    url: str
    child: Child

    @property
    def pid(self) -> int:
        return self.child.process.pid


@contextmanager
def redis(sockets: Path, log: Path, *arguments: str) -> Iterator[Redis]:
    """Run a Redis that keeps nothing on disk. `arguments` go to it last, so they override ours."""
    path = sockets.absolute() / "redis.sock"
    check_length(path)
    argv = [
        str(install(*SERVERS) / "redis-server"),
        *("--port", "0"),
        *("--unixsocket", str(path)),
        *("--unixsocketperm", "600"),
        *("--save", ""),
        *("--hz", "5"),  # its housekeeping is most of what it does when idle
        *arguments,
    ]
    # Redis exits if it does not know the environment's locale, and loads any dump.rdb in its cwd.
    with child("Redis", argv, log=log, env={"LC_ALL": "C"}, cwd=sockets) as server:
        server.wait_until(lambda: _answers(path), seconds=30)
        yield Redis(f"unix://{quote(str(path))}", server)


def _answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        try:
            connection.connect(str(path))
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith(b"+PONG")
        except OSError:
            return False
