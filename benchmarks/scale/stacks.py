"""A running `toolrail dev` with its own Postgres and Redis, and the meters on just those."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.bystanders import ROOT, folder_on_disk, free_port
from benchmarks.cpu import cpu_s
from benchmarks.drivers.toolrail import converse
from benchmarks.workloads import Subject, warm_up
from tests.rig.fleet import Fleet, open_fleet
from toolrail_cli.stack.data_dir import DataDir

APP = Path(__file__).with_name("app.py")


class Stack:
    def __init__(self, fleet: Fleet, model_url: str) -> None:
        port, self._fleet, self._data = free_port(), fleet, DataDir(fleet.folder / "dev")
        arguments = ["dev", APP, "--port", port, "--data-dir", self._data.path]
        self.dev = fleet.spawn(arguments, f"127.0.0.1:{port}", model_url=model_url, PYTHONPATH=ROOT)
        fleet.coordinators.append(self.dev)
        self.client, self.sql = fleet.client(), fleet.sql
        self.subject = Subject(partial(converse, self.client), lambda: 0, self.cpu_s)

    async def add_worker(self) -> None:
        await self._fleet.worker(APP, api_key=self._data.worker_key, PYTHONPATH=ROOT)

    def cpu_s(self) -> float:
        services = [self.dev, self._fleet.postgres, self._fleet.redis, *self._fleet.workers]
        roots = [psutil.Process(each.pid) for each in services]
        return cpu_s(each for root in roots for each in (root, *root.children(recursive=True)))

    def coordinator_mb(self) -> float:
        """`toolrail dev` has the coordinator in its own process."""
        return psutil.Process(self.dev.pid).memory_info().rss / 10**6

    async def count(self, rows: str) -> int:
        return (await self.sql(f"SELECT count(*) FROM {rows}"))[0][0]


@asynccontextmanager
async def open_stack(model_url: str) -> AsyncIterator[Stack]:
    with folder_on_disk() as folder:
        async with open_fleet(Path(folder)) as fleet:
            stack = Stack(fleet, model_url)
            await stack.dev.says("Serving ")
            await warm_up(stack.subject, "work")
            yield stack
