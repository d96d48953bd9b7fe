import asyncio
import json
import re
import shlex
import signal
from contextlib import ExitStack

import asyncpg
import psutil
import pytest

from tests.rig.console import visitor
from tests.rig.fleet import APP, KEY, Service, environment, free_port, is_alive, toolrail, until
from tests.rig.model import call, script, scripted_model
from tests.rig.observing import results, run_step
from toolrail import AsyncClient
from toolrail_cli.stack.data_dir import DataDir
from toolrail_cli.stack.postgres import postgres


@pytest.fixture
async def model():
    async with scripted_model() as model:
        yield model


@pytest.fixture
def dev(model, tmp_path):
    async def start(name, **settings):
        port = free_port()
        arguments = ["dev", APP, "--port", port, "--data-dir", tmp_path / name]
        env = environment(model_url=model.url, **settings) | {"JOURNAL": str(tmp_path / "journal")}
        service = Service(stack, arguments, env, tmp_path / f"{port}.log", f"127.0.0.1:{port}")
        return await service.says("The console is at ")

    with ExitStack() as stack:
        yield start


async def test_the_demo_prints_a_replay_command_that_works_until_a_result_is_altered(
    model, tmp_path
):
    text = script([call("get_order", order_id=each) for each in ("A17", "B42")], text="Both.")
    status, out, err = await toolrail("demo", text, "--model-url", model.url, cwd=tmp_path)
    assert status == 0, err
    assert out.count(" ms on ") == 2 and "Espresso machine" in out and "\nBoth.\n" in out
    assert 'status given for B42 = "delayed"' in out

    replay = shlex.split(out.splitlines()[-1].partition("toolrail_cli")[2])
    status, out, _ = await toolrail(*replay, env=environment(address="127.0.0.1:1"), cwd="/")
    assert (status, out.splitlines()[-1]) == (0, "Both.")

    with (
        DataDir(tmp_path / ".toolrail").claim() as data,
        postgres(data.postgres, data.sockets) as pg,
    ):
        connection = await asyncpg.connect(pg.url)
        await connection.execute("""
            UPDATE events
            SET body = decode(replace(encode(body, 'escape'), '249.00', '149.00'), 'escape')
        """)
        await connection.close()
    status, out, _ = await toolrail(*replay)
    assert status == 1 and "has been altered" in out

    status, out, err = await toolrail("sessions", "delete", *replay[1:], "--yes")
    assert status == 0 and out.startswith("Deleted 1 session(s)"), err


async def test_stacks_run_side_by_side_leave_nothing_running_and_keep_their_data(dev, tmp_path):
    killed, interrupted = await asyncio.gather(dev("a", api_key=KEY), dev("b"))
    made_key = (tmp_path / "b/secrets/api-key").read_text()
    assert made_key not in interrupted.log
    sessions = []
    for service, key in [(killed, KEY), (interrupted, made_key)]:
        async with AsyncClient(service.address, api_key=key) as client:
            run = await run_step(client, call("remember", key="k", value=service.address))
            sessions.append(run.session_id)
            await client.start("agent", script([call("sync_hang", how="subprocess")]))
        async with visitor(re.search(r"(http://\S+)/ ", service.log)[1], key) as person:
            assert run.session_id in await person.read("/")
    await until(lambda: (tmp_path / "journal").exists())
    await until(lambda: (tmp_path / "journal").read_text().count("spawned") == 4)

    (worker, *_) = (e for e in psutil.Process(killed.pid).children() if "worker" in e.cmdline())
    worker_key = (tmp_path / "a/secrets/worker-key").read_text()
    assert worker.environ()["TOOLRAIL_API_KEY"] == "*" * len(worker_key) != "*" * len(KEY)
    async with AsyncClient(killed.address, api_key=worker_key) as client:
        assert (await client.get_own_key()).roles == ["worker"]

    _, out, _ = await toolrail("sessions", "list", "--json", "--data-dir", tmp_path / "a")
    assert [each["id"] in sessions for each in json.loads(out)] == [False, True]
    status, _, err = await toolrail(
        "dev", APP, "--port", free_port(), "--data-dir", tmp_path / "a", "--model-url", "unused"
    )
    assert status == 1 and "Another stack is running" in err

    everything = killed.tree() + interrupted.tree()
    killed.signal(signal.SIGKILL)
    interrupted.signal(signal.SIGINT)
    assert await interrupted.exit_status() == 0
    await until(lambda: not any(map(is_alive, everything)), 5)
    assert "Traceback" not in interrupted.log

    again = await dev("a", api_key=KEY)
    async with AsyncClient(again.address, api_key=KEY) as client:
        run = await run_step(client, call("recall"), session_id=sessions[0])
    assert json.loads(results(run)[0]) == {"k": killed.address}
