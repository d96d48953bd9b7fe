"""The private stack's workers: one for each app."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import NoReturn

import typer

from toolrail_cli.stack.children import child
from toolrail_coordinator.store.catalogs import Catalogs
from toolrail_worker.publisher import id_prefix
from toolrail_worker.runner.sources import STANDBY_VARIABLE


class Worker:
    """One run of `toolrail worker`, which imports its app only once it is told to `go`."""

    def __init__(self, app: str, environment: Mapping[str, str], catalogs: Catalogs) -> None:
        self._catalogs = catalogs
        self._stack = ExitStack()
        theirs, ours = os.pipe()
        self._pipe = self._stack.enter_context(os.fdopen(ours, "wb"))
        argv = [sys.executable, "-P", "-m", "toolrail_cli", "worker", "--", app]
        with os.fdopen(theirs, "rb"):
            running = child(
                "The worker",
                argv,
                log=None,
                env={**environment, STANDBY_VARIABLE: str(theirs)},
                stop_signal=signal.SIGINT,
                pass_fds=[theirs],
            )
            self.process = self._stack.enter_context(running).process

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def is_published(self) -> bool:
        prefix = id_prefix(self.process.pid)
        return any(each.startswith(prefix) for each in self._catalogs.workers())

    def go(self) -> None:
        self._pipe.close()

    async def stop(self) -> None:
        if not self._pipe.closed:  # it has nothing to finish, and Ctrl-C would print a traceback
            self.process.kill()
        await asyncio.to_thread(self._stack.close)  # it needs our loop, to leave the catalog


class Keeper:
    """Keeps an app served."""

    def __init__(self, app: str, settings: Mapping[str, str], catalogs: Catalogs) -> None:
        self.started = asyncio.Event()
        self._app, self._catalogs = app, catalogs
        self._workers: list[Worker] = []
        self._environment = {
            "TOOLRAIL_LOG_LEVEL": "warning",
            "TOOLRAIL_LOG_FORMAT": "text",
            **os.environ,
            **settings,
        }
        if name := os.getenv("OTEL_SERVICE_NAME"):
            self._environment["OTEL_SERVICE_NAME"] = f"{name}-worker"

    async def run(self) -> NoReturn:
        """Start a worker, and another whenever that is killed."""
        while True:
            worker = self._stand_by()
            worker.go()
            while worker.is_alive:
                if worker.is_published:
                    self.started.set()
                await asyncio.sleep(0.5 if self.started.is_set() else 0.01)
            if worker.process.returncode == 1:  # it has said why
                raise typer.Exit(1)

    async def stop(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers))

    def _stand_by(self) -> Worker:
        worker = Worker(self._app, self._environment, self._catalogs)
        self._workers = [*(each for each in self._workers if each.is_alive), worker]
        return worker
