"""A private Postgres on a Unix socket.

Postgres refuses to run as root, so root runs it as `nobody`, who may have no way down to the data
or the sockets. It is therefore handed both folders already open, and reaches them through /proc.
Peer authentication admits only the user who started it.
"""

import os
import pwd
import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from toolrail.errors import SetupError
from toolrail_cli.stack import locks
from toolrail_cli.stack.children import Child, child
from toolrail_cli.stack.programs import SERVERS, install
from toolrail_cli.stack.sockets import check_length

_SOCKET = ".s.PGSQL.5432"
# The user's own PG* variables and locale must not reach it.
_ENVIRONMENT = {"PGDATA": "/proc/self/cwd", "PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
_SETTINGS = (
    "--listen_addresses=",
    "--unix_socket_permissions=0700",
    "--max_connections=200",
    "--fsync=on",
)
_PREDECESSOR_SECONDS = 15
_RECOVERY_SECONDS = 300


@dataclass(frozen=True)
class Postgres:
    url: str
    child: Child

    @property
    def pid(self) -> int:
        return self.child.process.pid


@contextmanager
def postgres(
    data: Path, sockets: Path, log: Path | None = None, *arguments: str
) -> Iterator[Postgres]:
    """Run Postgres on the folder `data`, which is set up on first use and also takes the log."""
    host = sockets.absolute() / "postgres"
    check_length(host / _SOCKET)
    programs = install(*SERVERS)
    role = _own_name()
    user = _unprivileged_user(programs) if os.geteuid() == 0 else None
    log = log or data / "postgres.log"
    cluster = data / "cluster"
    data.mkdir(0o700, parents=True, exist_ok=True)

    with ExitStack() as running:
        # Every Postgres process inherits the lock, so to hold it proves that all have ended.
        with locks.opened(data) as lock:
            if not locks.acquire(lock, _PREDECESSOR_SECONDS):
                raise SetupError(f"Another Postgres is still running on {data}. Stop it first.")
            if not cluster.exists():
                _initialize(programs, cluster, role, user, lock, log)
            _check_owner(cluster, user)
            _make_folder(host, user)
            # Postgres would believe these if the process that they name is a zombie, or a stranger.
            (cluster / "postmaster.pid").unlink(missing_ok=True)
            (host / f"{_SOCKET}.lock").unlink(missing_ok=True)
            with locks.opened(host) as host_fd:
                listen = f"--unix_socket_directories=/proc/self/fd/{host_fd}"
                server = running.enter_context(
                    child(
                        "Postgres",
                        [programs / "postgres", listen, *_SETTINGS, *arguments],
                        log=log,
                        env=_ENVIRONMENT,
                        cwd=cluster,
                        user=user,
                        pass_fds=(lock, host_fd),
                        stop_signal=signal.SIGINT,  # On SIGTERM it would wait for its clients.
                        stop_seconds=30,
                        death_signal=signal.SIGQUIT,  # Ends its backends and frees shared memory.
                    )
                )
        server.wait_until(lambda: _is_ready(cluster), _RECOVERY_SECONDS)
        yield Postgres(f"postgresql://{quote(role)}@/postgres?host={quote(str(host))}", server)


def _initialize(
    programs: Path, cluster: Path, role: str, user: pwd.struct_passwd | None, lock: int, log: Path
) -> None:
    draft = cluster.with_suffix(".partial")
    if draft.exists():
        shutil.rmtree(draft)
    _make_folder(draft, user)
    options = [f"--username={role}", "--auth=peer", "--encoding=UTF8", "--no-locale"]
    with child(
        "Postgres's initdb",
        [programs / "initdb", *options, "--no-instructions"],
        log=log,
        env=_ENVIRONMENT,
        cwd=draft,
        user=user,
        pass_fds=(lock,),
        stop_signal=signal.SIGKILL,
    ) as initdb:
        initdb.finish()
    draft.rename(cluster)


def _is_ready(cluster: Path) -> bool:
    # The last line of this file is the server's status. pg_ctl waits on it in the same way.
    try:
        return (cluster / "postmaster.pid").read_bytes().split()[-1:] == [b"ready"]
    except FileNotFoundError:
        return False


def _make_folder(folder: Path, user: pwd.struct_passwd | None) -> None:
    folder.mkdir(0o700, exist_ok=True)
    if user is not None:
        os.chown(folder, user.pw_uid, user.pw_gid, follow_symlinks=False)


def _check_owner(cluster: Path, user: pwd.struct_passwd | None) -> None:
    if cluster.stat().st_uid != (user.pw_uid if user else os.geteuid()):
        raise SetupError(
            f"The database in {cluster} was made by another user. "
            "Run as that user, or choose another folder with --data-dir."
        )


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise SetupError(
            f"Postgres needs a user name, and user {os.geteuid()} has none. "
            "Add one to /etc/passwd, or set TOOLRAIL_DATABASE_URL."
        ) from None


def _unprivileged_user(programs: Path) -> pwd.struct_passwd:
    for folder in programs.resolve().parents:
        if not folder.stat().st_mode & 0o001:
            raise SetupError(
                f"Root runs Postgres as `nobody`, who cannot enter {folder} to reach it. "
                "Set TOOLRAIL_CACHE_DIR to a folder that every user can read, or unset it."
            )
    try:
        return pwd.getpwnam("nobody")
    except KeyError:
        raise SetupError(
            "Postgres refuses to run as root, and this machine has no user `nobody`. "
            "Run as another user, or set TOOLRAIL_DATABASE_URL."
        ) from None
