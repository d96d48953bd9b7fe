"""The folder in which a private stack keeps its data between starts."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from toolrail.errors import SetupError
from toolrail_cli.stack import locks
from toolrail_cli.stack.sockets import socket_folder

# `in_use` holds the lock for an instant, and so does a stack that has just been killed.
_CLAIM_SECONDS = 0.5


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.logs = self.path / "logs"
        self.postgres = self.path / "postgres"
        self.api_key_file = self.path / "secrets" / "api-key"
        self._lock = self.path / "stack.lock"
        self._secrets = self.path / "secrets"
        self._sockets_link = self.path / "sockets"

    def exists(self) -> bool:
        """Whether a stack has ever claimed this folder."""
        return self._lock.is_file()

    def in_use(self) -> bool:
        """Whether a stack is running on this folder."""
        if not self.exists():
            return False
        with locks.opened(self._lock) as lock:
            return not locks.acquire(lock, shared=True)

    @property
    def sockets(self) -> Path:
        """The private folder that holds the running stack's sockets."""
        if self.in_use():
            with suppress(FileNotFoundError):
                return self._sockets_link.readlink()
        raise SetupError(f"No stack is running on {self.path}. Start one with `toolrail dev`.")

    @property
    def coordinator_socket(self) -> Path:
        return self.sockets / "coordinator.sock"

    def live_coordinator_socket(self) -> Path | None:
        with suppress(SetupError):
            if (socket := self.coordinator_socket).exists():
                return socket
        return None

    @property
    def api_key(self) -> str:
        return self.secret(self.api_key_file.name)

    @property
    def worker_key(self) -> str:
        return self.secret("worker-key")

    @contextmanager
    def claim(self) -> Iterator[Self]:
        """Create the folder if need be, and keep other stacks off it during the block."""
        with ExitStack() as held:
            try:
                self._create()
                lock = held.enter_context(locks.opened(self._lock, os.O_CREAT))
                if not locks.acquire(lock, _CLAIM_SECONDS):
                    raise SetupError(
                        f"Another stack is running on {self.path}. "
                        "Stop it, or choose another folder with --data-dir."
                    )
                if self._sockets_link.is_symlink():
                    self._sockets_link.unlink()
                self.logs.mkdir(0o700, exist_ok=True)
                self._sockets_link.symlink_to(held.enter_context(socket_folder()))
                held.callback(self._sockets_link.unlink, missing_ok=True)
            except OSError as error:
                raise SetupError(
                    f"Cannot keep data in {self.path}: {error}. "
                    "Choose another folder with --data-dir."
                ) from error
            yield self

    def secret(self, name: str) -> str:
        """A random 256-bit token in hex, made on first use and the same ever after."""
        file = self._secrets / name
        if not file.exists():
            self._secrets.mkdir(0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._secrets) as draft:
                draft.write(secrets.token_hex(32))
                draft.flush()
                os.fsync(draft.fileno())
                # A link appears whole, and never replaces what another process made first.
                with suppress(FileExistsError):
                    os.link(draft.name, file)
        return file.read_text().strip()

    def _create(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        # A folder that already holds the user's files must not vanish from their repository.
        if not any(self.path.iterdir()):
            (self.path / ".gitignore").write_text("*\n")
