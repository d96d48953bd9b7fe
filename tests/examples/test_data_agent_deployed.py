"""The data agent's two apps, on workers of their own."""

import asyncio
import signal

import pytest

from tests.examples.test_data_agent import MONTHLY
from tests.rig.model import call, script
from toolrail_examples.data_agent.warehouse import Warehouse

pytestmark = pytest.mark.slow

ANALYSIS, CHARTS = (f"toolrail_examples.data_agent.{each}" for each in ("analysis", "charts"))
QUERY = call("run_query", sql=MONTHLY)


async def until_it_reports_progress(client, run):
    async for event in client.watch(run.session_id):
        if event.HasField("call_progress"):
            return
    raise AssertionError("the run ended with no progress")


async def test_a_query_outlives_its_worker_and_a_cancel_stops_its_job(own_fleet):
    path = own_fleet.folder / "warehouse"
    settings = {"WAREHOUSE_FILE": path, "WAREHOUSE_JOB_SECONDS": 4, "FORECASTER_LOAD_SECONDS": 1}
    starting = (own_fleet.worker(each, **settings) for each in (ANALYSIS, CHARTS))
    _, analysis, _ = await asyncio.gather(own_fleet.coordinator(), *starting)
    client, remote = own_fleet.client(), Warehouse(str(path), 4)

    charting = call("plot", title="Revenue", rows={"value_from": "r1"}, forecast_steps=3)
    run = await client.start("analyst", script([QUERY], [charting]))
    await until_it_reports_progress(client, run)
    analysis.signal(signal.SIGKILL, whole_tree=True)
    await own_fleet.worker(ANALYSIS, **settings)
    run = await client.wait(run.session_id)
    assert [(each.error, len(each.proto.attempts)) for each in run.calls] == [(None, 2), (None, 1)]
    assert [each.is_cancelled for each in remote.jobs()] == [False]
    assert (await client.download(run.session_id, run.files[0].id)).data.startswith(b"\x89PNG")

    run = await client.start("analyst", script([QUERY]))
    await until_it_reports_progress(client, run)
    assert (await client.cancel(run)).status == "cancelled"
    assert sorted(each.is_cancelled for each in remote.jobs()) == [False, True]
