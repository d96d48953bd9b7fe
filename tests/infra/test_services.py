"""The services of docker-compose.yml, working together as plain processes."""

import asyncio
import json
import math
import os
import re
import shutil
import subprocess

import aiohttp
import asyncpg
import psutil
import pytest
import redis
import yaml

from tests.infra.compose import ROOT, make_env
from tests.infra.deployment import get, open_deployment
from tests.rig.console import visitor
from tests.rig.fleet import APP, until
from tests.rig.model import call, script

INFRA = ROOT / "infra"
PANELS = json.loads((INFRA / "dashboard/toolrail.json").read_text())["panels"]
CHROMIUM = shutil.which("chromium")


@pytest.fixture(scope="module")
async def deployment(tmp_path_factory):
    make_env(env_file := tmp_path_factory.mktemp("compose") / "env")
    async with open_deployment(env_file) as deployment:
        for _ in range(2):
            await deployment.worker()
        yield deployment


@pytest.fixture(scope="module")
async def traffic(deployment):
    async def runs_have_a_rate():
        await refund(deployment)
        await asyncio.sleep(0.5)
        return any((await values(deployment, "rate(toolrail_runs_total[2m])")).values())

    await until(runs_have_a_rate, 60)


async def refund(deployment):
    steps = (
        [call("get_order", order_id="A17"), call("list_orders")],
        [call("refund_order", order_id="B42", amount=0.01)],
    )
    run = await deployment.client.run("support", script(*steps), user="c-17")
    assert run.status == "completed"
    assert [each.error for each in run.calls] == [None] * 3
    return run


async def values(deployment, query):
    """Each finite one, by its labels."""
    found = await get(f"{deployment.url('prometheus')}/api/v1/query", query=query)
    pairs = [(tuple(each["metric"].items()), float(each["value"][1])) for each in found["result"]]
    return {labels: value for labels, value in pairs if math.isfinite(value)}


async def test_a_runs_trace_is_whole_in_jaeger(deployment):
    run = await refund(deployment)
    step = "StartRun > invoke_agent support > step"
    wanted = {f"{step} > chat scripted"} | {
        f"{step} > attempt {tool} > execute_tool {tool}"
        for tool in ("get_order", "list_orders", "refund_order")
    }

    async def has_arrived():
        return wanted <= await deployment.span_paths(run)

    await until(has_arrived, 30)
    assert "toolrail-worker" in await get(f"{deployment.url('jaeger')}/api/services")


async def test_the_console_shows_a_run_and_links_to_its_trace(deployment):
    run = await refund(deployment)
    key = deployment.processes.services["coordinator"]["environment"]["TOOLRAIL_API_KEY"]
    async with visitor(deployment.url("gateway"), key) as person:
        page = await person.read(f"/sessions/{run.session_id}")
    assert "refund_order" in page and f"{deployment.url('jaeger')}/trace/" in page


async def test_a_chats_trace_begins_at_the_gateway(deployment):
    key = deployment.processes.services["coordinator"]["environment"]["TOOLRAIL_API_KEY"]
    said = {"role": "user", "content": script(text="Hello.")}
    async with aiohttp.request(
        "POST",
        f"{deployment.url('gateway')}/v1/chat/completions",
        json={"model": "support", "messages": [said]},
        headers={"authorization": f"Bearer {key}"},
    ) as response:
        session_id = (await response.json())["toolrail"]["session_id"]
    run = await deployment.client.get_run(session_id)

    async def has_arrived():
        return "completions > StartTurn > invoke_agent support" in await deployment.span_paths(run)

    await until(has_arrived, 30)
    assert "toolrail-gateway" in await get(f"{deployment.url('jaeger')}/api/services")


async def test_every_query_of_the_dashboard_has_data(deployment, traffic):
    assert PANELS
    for (target,) in (panel["targets"] for panel in PANELS):
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        found = await values(deployment, target["expr"])
        assert found and all(dict(labels).keys() == legend for labels in found), target["expr"]


@pytest.mark.skipif(not CHROMIUM, reason="Drawing the dashboard needs `chromium`.")
async def test_a_browser_draws_every_panel(deployment, traffic, tmp_path):
    await asyncio.sleep(1)  # the page's range ends at a whole second
    argv = [
        *(CHROMIUM, "--headless", "--disable-gpu", "--disable-background-networking"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/dashboard.png"),
        *("--window-size=1440,1000", "--virtual-time-budget=5000", "--dump-dom"),
        f"{deployment.url('prometheus')}/user/",
    ]
    page = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=True).stdout
    sections = re.findall("<section>(.*?)</section>", page)
    for panel, section in zip(PANELS, sections, strict=True):
        assert panel["title"] in section and '<path d="M' in section and "NaN" not in section


async def test_the_autoscaler_sees_a_backlog_and_a_stopped_worker_drains(deployment, tmp_path):
    _, scaler = yaml.safe_load_all((INFRA / "kubernetes/worker.yaml").read_text())
    trigger = scaler["spec"]["triggers"][0]["metadata"]
    options = {
        "command": ["toolrail", "worker", str(APP), "--processes", "1"],
        "env": {"JOURNAL": str(tmp_path / "journal")},
    }
    first = await deployment.worker(**options)
    client, write = deployment.client, script([call("write", label="done", until="gate")])
    runs = [await client.start("agent", write) for _ in range(8)]

    async def wants_another_worker():
        (depth,) = (await values(deployment, trigger["query"])).values() or [0]
        return depth > float(trigger["threshold"])

    async def is_content():
        return not await wants_another_worker()

    await until(wants_another_worker, 25)
    (pid_1,) = psutil.Process(first.process.pid).children()
    pid_1.terminate()
    await deployment.worker(**options)
    (tmp_path / "gate").touch()
    for run in runs:
        assert json.loads((await client.wait(run.session_id)).output) == ["done"]
    await until(lambda: first.process.poll() is not None)
    assert first.process.returncode == 0
    await until(is_content, 25)


async def test_postgres_and_redis_need_their_passwords(deployment):
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect("postgresql://toolrail:wrong@postgres/toolrail")
    with redis.Redis("redis") as connection, pytest.raises(redis.AuthenticationError):
        connection.ping()
