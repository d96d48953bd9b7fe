"""Swapping an app's worker for a new one whenever one of its files is saved.

The old worker serves until the new one is published, and then finishes the calls that it has.
"""

import asyncio
import json
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from toolrail_cli.stack.workers import Keeper, Worker
from toolrail_cli.terminal import inert, out
from toolrail_coordinator.store.catalogs import Catalogs
from toolrail_worker.runner.sources import REPORT_VARIABLE, fingerprint

_POLL_SECONDS = 0.1
_COARSEST_CLOCK_SECONDS = 2
_DRAIN_SECONDS = 7 * 86400  # each call has a timeout of its own


class Sources:
    """The files that workers have imported, and what each held then."""

    def __init__(self, report: Path) -> None:
        self._report, self._offset = report, 0
        self._imported: dict[Path, int | None] = {}
        self._cache: dict[Path, tuple[object, int | None]] = {}

    def now(self) -> dict[Path, int | None]:
        with self._report.open("rb") as report:
            report.seek(self._offset)
            *lines, unfinished = report.read().split(b"\n")
            self._offset = report.tell() - len(unfinished)
        self._imported |= {Path(file): held for file, held in map(json.loads, lines)}
        return {path: self._fingerprint(path) for path in self._imported}

    def have_changed(self) -> bool:
        return self.now() != self._imported

    async def settle(self) -> None:
        """Wait out a save of several steps or files, and take what it leaves as the new start."""
        before = None
        while (after := self.now()) != before:
            before = after
            await asyncio.sleep(_POLL_SECONDS / 2)
        self._imported = after

    def neighbours(self) -> dict[Path, int]:
        """What might mend a failed import: a new module, or a save that changes nothing."""
        found = {}
        for folder in {path.parent for path in self._imported}:
            for path in (*folder.glob("*.py"), *folder.glob("*/__init__.py")):
                with suppress(OSError):
                    found[path] = path.stat().st_mtime_ns
        return found

    def _fingerprint(self, path: Path) -> int | None:
        """Two saves may have one size and one time, so a recent file is always read."""
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if self._cache.get(path, (None,))[0] != stamp:
                is_recent = abs(time.time() - status.st_ctime) < _COARSEST_CLOCK_SECONDS
                self._cache[path] = (None if is_recent else stamp, fingerprint(path.read_bytes()))
        except OSError:
            return None
        return self._cache[path][1]


class Reloader(Keeper):
    def __init__(self, app: str, settings: Mapping[str, str], catalogs: Catalogs) -> None:
        super().__init__(app, settings, catalogs)
        self._serving: Worker | None = None

    async def run(self) -> NoReturn:
        with tempfile.NamedTemporaryFile(prefix="toolrail-sources-") as report:
            self._environment[REPORT_VARIABLE] = report.name
            self._environment["TOOLRAIL_DRAIN_SECONDS"] = str(_DRAIN_SECONDS)
            sources = Sources(Path(report.name))
            spare = self._stand_by()
            while True:
                new = spare if spare.is_alive else self._stand_by()
                await _start(new, sources)
                spare = self._stand_by()  # most of a worker's start is then done before the save
                await self._go_on_with(new, sources)
                await sources.settle()

    async def _go_on_with(self, new: Worker, sources: Sources) -> None:
        """Return when it is time for another worker."""
        if new.is_published:
            await self._swap(new)
            await _until(lambda: sources.have_changed() or not new.is_alive)
        elif new.is_alive:
            new.process.terminate()
        elif not sources.now():  # there is no such app, as the worker has said
            raise typer.Exit(1)
        else:
            # Another app's reload may free a name that this one was refused.
            before = sources.neighbours(), self._catalogs.workers()
            state = "Its last good version is served" if self._serving else "It is not served"
            out.print(inert(f"Cannot load {self._app}. {state} until you save it again."))
            self.started.set()
            await _until(
                lambda: (
                    sources.have_changed()
                    or (sources.neighbours(), self._catalogs.workers()) != before
                )
            )

    async def _swap(self, new: Worker) -> None:
        old, self._serving = self._serving, new
        if old:  # only once it has left is an earlier version current again
            old.process.terminate()
            await _until(lambda: not (old.is_published and old.is_alive), 0.01)
        if self.started.is_set():
            out.print(inert(f"Reloaded {self._app}."))
        self.started.set()


async def _start(worker: Worker, sources: Sources) -> None:
    """Return once it has succeeded or failed, or a further save has overtaken it."""
    worker.go()
    await _until(lambda: worker.is_published or not worker.is_alive or sources.have_changed(), 0.03)


async def _until(is_so: Callable[[], bool], seconds: float = _POLL_SECONDS) -> None:
    while not is_so():
        await asyncio.sleep(seconds)
