"""Every test here runs under caps, beside a session that must not notice it."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.rig.fleet import open_fleet
from tests.rig.model import call, script

MAX_STREAMS = 200
CAP_BYTES = 2 * 2**30
"""On the coordinator and its checkers together."""
CAP_SECONDS = 60
BYSTANDER_SECONDS = 5
"""For one run, on a busy machine. The test's own client and model share its event loop."""


@pytest.fixture(scope="session")
async def fleet(tmp_path_factory):
    async with open_fleet(tmp_path_factory.mktemp("limits")) as fleet:
        fleet.model.card["max_model_len"] = 10**8
        app = Path(__file__).with_name("app.py")
        await fleet.start(app=app, max_streams=MAX_STREAMS, PYTHONPATH=app.parents[2])
        yield fleet


@pytest.fixture(autouse=True)
async def under_caps(fleet):
    client, (coordinator,) = fleet.client(), fleet.coordinators
    is_over, took, resident = asyncio.Event(), [], []

    async def stand_by():
        session_id = None
        while not is_over.is_set():
            began = time.monotonic()
            run = await client.run("bystander", script([call("ping")]), session_id=session_id)
            assert (run.status, run.output) == ("completed", '["pong"]')
            took.append(time.monotonic() - began)
            session_id = run.session_id
            await asyncio.sleep(0.1)

    async def sample():
        while not is_over.is_set():
            with suppress(psutil.NoSuchProcess):
                resident.append(
                    sum(psutil.Process(p).memory_info().rss for p in coordinator.tree())
                )
            await asyncio.sleep(0.1)

    began, both = time.monotonic(), asyncio.gather(stand_by(), sample())
    await asyncio.sleep(0)
    yield
    is_over.set()
    await both
    print(f"bystander {max(took):.2f} s, coordinator {max(resident) / 2**20:.0f} MiB")
    assert time.monotonic() - began < CAP_SECONDS
    assert max(took) < BYSTANDER_SECONDS
    assert max(resident) < CAP_BYTES
    assert "Traceback" not in coordinator.log
