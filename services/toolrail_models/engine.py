"""One SGLang server on loopback, with a key of its own, which never outlives this process."""

import fcntl
import http.client
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from toolrail.errors import SetupError
from toolrail_models.settings import Settings

_POLL_SECONDS = 0.1
_WITH_KEY = (
    "import runpy, sys; sys.argv += ['--api-key', input()]; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
"""`python -m`, with the key from standard input: anyone can read a command line."""


class Engine:
    """Making one returns when it is ready. `ended` is set once it has exited, for any reason."""

    def __init__(self, settings: Settings) -> None:
        self.key = secrets.token_hex()
        self.ended = threading.Event()
        self._last_words = ""
        with _reserved_port() as self.port:
            self._process, self._lifeline = _spawn(_command(settings, self.port), self.key)
            self._echo = threading.Thread(target=self._copy_output, daemon=True)
            self._echo.start()
            threading.Thread(target=self._reap, daemon=True).start()
            try:
                self._wait_until_ready(settings.start_seconds)
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        self._lifeline.close()
        self.ended.wait()

    def _wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_ready():
            if self.ended.wait(_POLL_SECONDS):
                self._echo.join(1)
                raise SetupError(
                    f"SGLang exited with status {self._process.returncode}: {self._last_words}. "
                    "Check --engine-python, --model and --engine-args."
                )
            if time.monotonic() > deadline:
                raise SetupError(f"SGLang was not ready in {seconds:g} s. Raise --start-seconds.")

    def _is_ready(self) -> bool:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as engine:
                engine.request("GET", "/ready")
                return engine.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def _copy_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for raw in output:
                line = raw.decode(errors="replace")
                sys.stderr.write(line)
                self._last_words = line.strip()[-400:].rstrip(".") or self._last_words

    def _reap(self) -> None:
        self._process.wait()
        with suppress(ProcessLookupError):  # a forked child may hold the socket open
            os.killpg(self._process.pid, signal.SIGKILL)
        self.ended.set()


def _command(settings: Settings, port: int) -> list[str]:
    python = shutil.which(settings.engine_python)
    if python is None:
        raise SetupError(
            f"{settings.engine_python} is missing or is not executable. "
            "Set --engine-python to a Python that has SGLang."
        )
    return [
        *(python, "-c", _WITH_KEY, "sglang.launch_server", "--model-path", settings.model),
        *("--tp-size", str(settings.tensor_parallel)),
        *("--tool-call-parser", settings.tool_call_parser),
        *(("--reasoning-parser", settings.reasoning_parser) if settings.reasoning_parser else ()),
        *("--enable-cache-report", "--enable-priority-scheduling"),
        *shlex.split(settings.engine_args),
        *("--host", "127.0.0.1", "--port", str(port)),
    ]


def _spawn(command: list[str], key: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """The kernel kills the command's whole process group when either end of the socket closes.

    Either end, because a Ray worker that is about to exit first kills its direct children only.
    A parent-death signal would reach only one process, and would fire when this thread ends.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            ["/bin/sh", "-c", 'read armed && exec "$@"', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=_environment(),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        for end in (ours, theirs):
            fcntl.fcntl(end, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    assert process.stdin
    with process.stdin as gate:
        gate.write(f"\n{key}\n".encode())
    return process, ours


def _environment() -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TOOLRAIL_", "RAY_"))}
    if home := os.environ.get("TOOLRAIL_ENGINE_HOME"):  # a local Ray has a home of its own
        kept["HOME"] = home
    return kept


@contextmanager
def _reserved_port() -> Iterator[int]:
    """SGLang listens only after minutes of loading. Till then the kernel must not give it away.

    A server can still bind it, because this socket allows reuse and does not listen.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
