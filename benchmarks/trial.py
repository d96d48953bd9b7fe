"""One trial: one system, in a process and a network namespace of its own, on fresh servers."""

import asyncio
import importlib
import multiprocessing
import os
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop

from benchmarks import journal, network, servers
from benchmarks.bystanders import Bystanders, folder_on_disk
from benchmarks.cpu import descendants_cpu_s
from benchmarks.standings import ADDED_DELAYS, Trial
from benchmarks.systems import SYSTEMS, Config, System
from benchmarks.workloads import WORKLOADS, Subject, until_quiet, warm_up

WORKLOAD_TIMEOUT_S = 300


@dataclass(frozen=True)
class Conditions:
    stream: bool
    delay_ms: float


def run_trial(name: str, workloads: list[str], conditions: Conditions) -> Trial:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_trial, args=(SYSTEMS[name], workloads, conditions, sender))
    process.start()
    try:
        process.join()
    except KeyboardInterrupt:
        process.join()  # it got the terminal's signal too, and is stopping its servers
        raise
    if process.exitcode != 0:
        sys.exit(f"{name} failed, for the reason above. Leave it out with --systems to go on.")
    trial: Trial = receiver.recv()
    return trial


def _trial(
    system: System, workloads: list[str], conditions: Conditions, results: Connection
) -> None:
    network.isolate()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # standard output is for the table alone
    with folder_on_disk() as path, journal.opened():
        directory = Path(path)
        with (
            Bystanders(conditions.delay_ms) as around,
            servers.store(system, directory, around) as store,
        ):
            config = Config(
                around.model(), store.url, directory, system.variant, conditions.stream, around
            )
            trial = uvloop.run(_measure(system, workloads, config, store))
        if store.added_delays:
            trial[ADDED_DELAYS] = store.added_delays
        if late := [key for key, count in journal.counts().items() if count != 1]:
            raise ValueError(f"tools ran again after their sessions had ended: {late[:10]}")
    results.send(trial)


async def _measure(
    system: System, workloads: list[str], config: Config, store: servers.Store
) -> Trial:
    driver = importlib.import_module(f"benchmarks.drivers.{system.driver}")
    async with driver.connect(config) as converse:
        subject = Subject(converse, store.size, lambda: descendants_cpu_s(config.bystanders.pids))
        async with asyncio.timeout(WORKLOAD_TIMEOUT_S):
            await until_quiet(subject.servers_cpu_s)
            await warm_up(subject, "work")
            if any(name.endswith(":write") for name in workloads):
                await warm_up(subject, "write")
        return {
            name: await asyncio.wait_for(WORKLOADS[name](subject), WORKLOAD_TIMEOUT_S)
            for name in workloads
        }
