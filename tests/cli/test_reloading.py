import json
import os
import signal
from contextlib import ExitStack

import pytest

from tests.rig.fleet import KEY, Service, environment, free_port, is_alive, toolrail, until
from tests.rig.model import call, script, scripted_model
from tests.rig.observing import results, run_step
from toolrail import AsyncClient
from toolrail_cli.stack.reloading import Sources
from toolrail_worker.runner.sources import fingerprint

pytestmark = pytest.mark.slow

DESK = 'from toolrail import Agent\ndesk = Agent(name="desk", tools=["plot"])'
CHARTS = """
import asyncio, pathlib
import palette
from toolrail import tool

@tool(effect="read")
async def plot({parameter}: str) -> str:
    import legend
    pathlib.Path(__file__).with_name("started").touch()
    while not pathlib.Path(__file__).with_name({parameter}).exists():
        await asyncio.sleep(0.01)
    return palette.COLOUR + legend.MARK
"""


def save_by_rename(path, text):
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").replace(path)


def save_within_the_second(path, text):
    before = path.stat()
    assert path.write_text(text) == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


async def test_each_save_takes_effect_and_a_broken_one_changes_nothing(tmp_path):
    charts, palette, legend, desk = (
        tmp_path / f"{name}.py" for name in ("charts", "palette", "legend", "desk")
    )
    charts.write_text(original := CHARTS.format(parameter="gate"))
    legend.write_text('MARK = "."')
    desk.write_text(DESK)
    address = f"127.0.0.1:{(port := free_port())}"
    async with scripted_model() as model, AsyncClient(address, api_key=KEY) as client:
        with ExitStack() as stack:
            arguments = ["dev", desk, charts, "--reload", "--port", port]
            env = environment(model_url=model.url, api_key=KEY, data_dir=tmp_path / "data")
            dev = await Service(stack, arguments, env, tmp_path / "log").says("Serving desk")
            assert "No module named 'palette'" in dev.log and "It is not served" in dev.log

            async def plot_after_reload(count, parameter="gate"):
                await until(lambda: dev.log.count(f"Reloaded {charts}") == count, 40)
                made = call("plot", **{parameter: "desk.py"})
                return results(await run_step(client, made, agent="desk"))[0]

            palette.write_text('COLOUR = "red"')
            assert await plot_after_reload(1) == "red."

            (tmp_path / "started").unlink()
            in_flight = await client.start("desk", script([call("plot", gate="go")]))
            await until((tmp_path / "started").exists)
            save_within_the_second(palette, 'COLOUR = "tan"')
            assert await plot_after_reload(2) == "tan."
            (tmp_path / "go").touch()
            assert results(await client.wait(in_flight.session_id)) == ["red."]

            charts.write_text("def broken(:")
            await dev.says("Its last good version is served")
            assert "SyntaxError" in dev.log and await plot_after_reload(2) == "tan."

            save_by_rename(charts, CHARTS.format(parameter="door"))
            assert await plot_after_reload(3, "door") == "tan."
            save_by_rename(charts, original)
            assert await plot_after_reload(4) == "tan."
            legend.write_text('MARK = "!"')  # which only a call imports
            assert await plot_after_reload(5) == "tan!"

            everything = dev.tree()
            dev.signal(signal.SIGINT)
            assert await dev.exit_status() == 0
            await until(lambda: not any(map(is_alive, everything)))
            assert f"Reloaded {desk}" not in dev.log and "Traceback" not in dev.log


async def test_only_a_change_of_content_counts(tmp_path):
    (source := tmp_path / "a.py").write_text("a = 1")
    line = json.dumps([str(source), fingerprint(b"a = 1")])
    (report := tmp_path / "report").write_text(f'{line}\n["half a li')
    sources = Sources(report)
    save_by_rename(source, "a = 1")
    assert not sources.have_changed()
    for change in (lambda: save_within_the_second(source, "a = 2"), source.unlink):
        change()
        assert sources.have_changed()
        await sources.settle()
        assert not sources.have_changed()


async def test_one_run_spans_apps_that_do_not_import_each_other(tmp_path):
    (tmp_path / "team").mkdir()  # so its modules cannot be imported beside the agent
    (tmp_path / "team/charts.py").write_text(CHARTS.format(parameter="gate"))
    (tmp_path / "team/palette.py").write_text('COLOUR = "red"')
    (tmp_path / "team/legend.py").write_text('MARK = "."')
    (tmp_path / "desk.py").write_text(DESK)
    text = script([call("plot", gate="legend.py")])
    async with scripted_model() as model:
        arguments = ["run", "desk.py", "team/charts.py", text, "--json", "--model-url", model.url]
        status, out, err = await toolrail(*arguments, "--instructions", "Be calm.", cwd=tmp_path)
    assert status == 0, err
    assert json.loads(out)["output"] == '["red."]'
    assert b"Be calm." in model.requests[json.loads(out)["session_id"]][0]

    status, _, err = await toolrail("dev", "desk.py", "team/desk.py", cwd=tmp_path)
    assert status == 1 and "2 apps are named 'desk'" in err
