"""Throwaway stores: Postgres, and Temporal's development server."""

import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import psycopg

from benchmarks import delays
from benchmarks.bystanders import Bystanders, free_port, wait_for
from benchmarks.systems import System
from benchmarks.workloads import Metrics
from toolrail_cli.stack.children import child
from toolrail_cli.stack.postgres import postgres
from toolrail_cli.stack.programs import SERVERS, install
from toolrail_cli.stack.sockets import socket_folder

TEMPORAL = "temporalio-cli 1.7.*"
TEMPORAL_SETTINGS = [
    "frontend.enableServerVersionCheck=false",
    # The tuning: hand activities straight to the worker, and raise the cap on polling for tasks.
    "system.enableActivityEagerExecution=true",
    "history.transferProcessorMaxPollRPS=1000",
]


@dataclass(frozen=True)
class Store:
    url: str
    size: Callable[[], int]
    added_delays: Metrics | None = None


def download(system: System) -> None:
    """Fetch the system's programs now, because its trials have no network."""
    if system.store == "postgres":
        install(*SERVERS)
    elif system.store == "temporal":
        install(TEMPORAL)


def store(system: System, directory: Path, bystanders: Bystanders) -> AbstractContextManager[Store]:
    match system.store:
        case "postgres":
            return _postgres(directory, bystanders)
        case "temporal":
            return _temporal(directory)
        case None:
            return nullcontext(Store("", lambda: 0))


@contextmanager
def _postgres(directory: Path, bystanders: Bystanders) -> Iterator[Store]:
    delay_us = round(bystanders.delay_ms * 1000)
    slow_commits = [f"--commit_delay={delay_us}", "--commit_siblings=0"] if delay_us else []
    with (
        socket_folder() as sockets,
        postgres(directory / "postgres", sockets, None, *slow_commits) as server,
    ):
        host = sockets / "postgres"
        front = bystanders.hop(host / ".s.PGSQL.5432").parent
        url = server.url.replace(quote(str(host)), quote(str(front)))

        def size() -> int:
            with psycopg.connect(server.url) as connection:
                rows = connection.execute("select pg_database_size(current_database())")
                return int(rows.fetchall()[0][0])

        yield Store(url, size, delays.added(server.url, url) if delay_us else None)


@contextmanager
def _temporal(directory: Path) -> Iterator[Store]:
    """SQLite in WAL mode with an fsync at every commit, to match Postgres."""
    port, file = free_port(), directory / "temporal.db"
    argv = [str(install(TEMPORAL) / "temporal"), "server", "start-dev", "--headless"]
    argv += ["--ip", "127.0.0.1", "--port", str(port), "--db-filename", str(file)]
    argv += ["--log-level", "never", "--disable-config-file"]
    argv += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
    for setting in TEMPORAL_SETTINGS:
        argv += ["--dynamic-config-value", setting]

    def size() -> int:
        query = "select page_count * page_size from pragma_page_count, pragma_page_size"
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
            return int(connection.execute(query).fetchone()[0])

    log = directory / "temporal.log"
    with child("Temporal", argv, log=log, stop_signal=signal.SIGINT, stop_seconds=5) as server:
        wait_for(server, port)
        time.sleep(1)  # the port opens before the default namespace is served
        yield Store(f"127.0.0.1:{port}", size)
