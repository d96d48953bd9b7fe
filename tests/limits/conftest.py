"""Every test here runs under caps, beside a session that must not notice it."""

import asyncio
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.rig.fleet import free_port, listens, open_fleet, until
from toolrail_cli.stack.children import child

MAX_STREAMS, MAX_RUNS = 200, 50
CAP_BYTES = 2 * 2**30
"""On the coordinator and its checkers together."""
CAP_SECONDS = 90
BYSTANDER_SECONDS = 5
"""For one of its runs, on a busy machine."""

APP = Path(__file__).with_name("app.py")
ROOT = APP.parents[2]


@pytest.fixture(scope="session")
async def fleet(tmp_path_factory):
    async with open_fleet(tmp_path_factory.mktemp("limits")) as fleet:
        fleet.model.card["max_model_len"] = 10**8
        port, model_port = free_port(), free_port()
        argv = [sys.executable, "-m", "tests.limits.bystander", str(model_port)]
        env = fleet.environment(address=f"127.0.0.1:{port}", PYTHONPATH=ROOT)
        with child("the bystander", argv, log=fleet.folder / "bystander.log", env=env):
            await until(lambda: listens(model_port), seconds=60)
            quiet = {"models": "quiet", "models_quiet_url": f"http://127.0.0.1:{model_port}/v1"}
            await fleet.coordinator(port, max_streams=MAX_STREAMS, max_runs=MAX_RUNS, **quiet)
            await fleet.worker(APP, PYTHONPATH=ROOT)
            await until(fleet.journal)
            yield fleet


@pytest.fixture(autouse=True)
async def under_caps(fleet):
    (coordinator,), resident = fleet.coordinators, []

    async def sample():
        while True:
            with suppress(psutil.NoSuchProcess):
                resident.append(
                    sum(psutil.Process(p).memory_info().rss for p in coordinator.tree())
                )
            await asyncio.sleep(0.1)

    began, sampling, before = time.monotonic(), asyncio.create_task(sample()), len(fleet.journal())
    yield
    during = len(fleet.journal())
    runs = await until(lambda: len(fleet.journal()) > during and fleet.journal()[before:])
    sampling.cancel()
    slowest = max(each["seconds"] for each in runs)
    print(f"bystander {slowest:.2f} s, coordinator {max(resident) / 2**20:.0f} MiB")
    assert {each["output"] for each in runs} == {'["pong"]'}
    assert time.monotonic() - began < CAP_SECONDS
    assert slowest < BYSTANDER_SECONDS
    assert max(resident) < CAP_BYTES
    assert "Traceback" not in coordinator.log
