"""The `models` service with the others, on real Ray Serve and SGLang. A CPU stands for the GPU."""

import aiohttp
import psutil
import pytest

from tests.infra.compose import ROOT, make_env
from tests.infra.deployment import get, open_deployment
from tests.rig.fleet import is_alive, until
from tests.rig.models import SGLANG
from tests.rig.notes import unique_note

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
async def deployment(tmp_path_factory):
    env_file = tmp_path_factory.mktemp("gpu") / "env"
    make_env(env_file)
    settings = {name: SGLANG[name] for name in ("model", "engine_args", "tool_call_parser")}
    settings |= {"reasoning_parser": "", "app": ROOT / "tests/sglang/app.py"}
    with env_file.open("a") as file:
        file.writelines(f"TOOLRAIL_{name.upper()}={value}\n" for name, value in settings.items())
    async with open_deployment(env_file, "--profile", "gpu") as deployment:
        await deployment.worker(env={"JOURNAL": "journal"})
        yield deployment


async def test_a_run_calls_a_tool_and_is_traced_into_the_replica(deployment):
    run = await deployment.client.run("clerk", unique_note(0, 4))
    assert run.status == "completed" and run.calls[0].result == "ok", run

    async def has_arrived():
        last_spans = {path.rpartition(" > ")[2] for path in await deployment.span_paths(run)}
        return {"replica", "execute_tool shelve"} <= last_spans

    await until(has_arrived, 30)
    assert "toolrail-models" in await get(f"{deployment.url('jaeger')}/api/services")


async def test_the_model_needs_its_key(deployment):
    async with aiohttp.request("GET", "http://models:8000/v1/models") as response:
        assert response.status == 401


async def test_sigterm_leaves_no_process(deployment):
    models = deployment.models.process
    tree = psutil.Process(models.pid).children(recursive=True)
    assert any("sglang.launch_server" in each.cmdline() for each in tree)
    models.terminate()
    await until(lambda: models.poll() is not None, 60)
    assert models.returncode == 0
    await until(lambda: not any(is_alive(each.pid) for each in tree))
