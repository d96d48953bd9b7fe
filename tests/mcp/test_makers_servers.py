"""The MCP project's own servers through a full run, over stdio. `make test-mcp` installs them."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.rig.fleet import environment, open_fleet, toolrail, until
from tests.rig.model import call, script
from tests.rig.observing import errors, results, run_step

APP = Path(__file__).with_name("makers_app.py")


@pytest.fixture(scope="module")
async def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("makers")
    (folder / "shelf").mkdir()
    servers = {
        "files": {"command": "mcp-server-filesystem", "args": [str(folder / "shelf")]},
        "time": {"command": "mcp-server-time", "args": ["--local-timezone", "UTC"]},
    }
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    async with open_fleet(folder) as fleet:
        await fleet.start(app=APP, NOT_FOR_SERVERS="private")
        yield fleet


@pytest.fixture(scope="module")
def client(served):
    return served.client()


def process_of(served, program):
    def find():
        tree = psutil.Process(served.workers[0].pid).children(recursive=True)
        return [e.pid for e in tree if any(Path(word).name == program for word in e.cmdline())]

    return until(find)


async def test_everything(client):
    run = await run_step(
        client,
        call("everything.echo", message="hé"),
        call("everything.get-sum", a=2, b=3),
        call("everything.get-structured-content", location="Chicago"),
        call("everything.get-env"),
        call("everything.get-tiny-image"),
        call("everything.get-resource-reference", resourceType="Blob"),
        call("everything.get-resource-links", count=2),
        call("everything.list_resources"),
        call("everything.read_resource", uri="demo://resource/dynamic/text/1"),
        call("everything.get_prompt", name="args-prompt", arguments={"city": "Oslo"}),
    )
    assert errors(run) == [None] * 10
    echo, total, weather, environment, _, _, links, listed, text, prompt = results(run)
    assert (echo, total) == ("Echo: hé", "The sum of 2 and 3 is 5.")
    assert json.loads(weather).keys() == {"temperature", "conditions", "humidity"}
    assert json.loads(environment).keys() - {
        "HOME",
        "LOGNAME",
        "PATH",
        "SHELL",
        "TERM",
        "USER",
    } == {"GIVEN"}
    assert (
        "resource_link" in links
        and "demo://" in listed
        and "Resource 1" in text
        and "Oslo" in prompt
    )
    image, blob = [await client.download(run.session_id, each.id) for each in run.files]
    assert image.data.startswith(b"\x89PNG") and b"blob" in blob.data


async def test_filesystem(served, client):
    note, picture = (served.folder / "shelf" / name for name in ("note.txt", "dot.png"))
    picture.write_bytes(b"\x89PNG\x00\xff" * 200_000)
    run = await run_step(
        client,
        call("files.write_file", path=str(note), content="Hello."),
        call("files.read_text_file", path=str(note)),
        call("files.read_text_file", path=str(served.folder / "mcp.json")),
        call("files.read_media_file", path=str(picture)),
    )
    assert errors(run) == [None, None, "tool_error", None]
    _, read, denied, media = results(run)
    assert (note.read_text(), json.loads(read)) == ("Hello.", {"content": "Hello."})
    assert "Access denied" in denied and len(media) < 500
    assert (await client.download(run.session_id, run.files[0].id)).data == picture.read_bytes()


async def test_time(client):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    run = await run_step(
        client,
        call("time.convert_time", time="12:00", **zones),
        call("time.get_current_time", timezone="Mars/Olympus"),
    )
    assert "T21:00:00+09:00" in results(run)[0]
    assert run.calls[1].error and "Mars/Olympus" in run.calls[1].message


async def test_killing_one_mid_call_fails_only_the_calls_to_it(served, client):
    (victim,) = await process_of(served, "mcp-server-everything")
    (bystander,) = await process_of(served, "mcp-server-time")
    long = call("everything.trigger-long-running-operation", duration=25, steps=100)
    doomed = await client.start("agent", script([long], [call("everything.echo", message="back")]))
    async for event in client.watch(doomed.session_id):
        if event.HasField("call_progress"):
            break

    os.kill(bystander, signal.SIGSTOP)  # so that its call is under way at the kill
    other = await client.start("agent", script([call("time.get_current_time", timezone="UTC")]))
    async for event in client.watch(other.session_id):
        if event.HasField("attempt_sent"):
            break
    os.kill(victim, signal.SIGKILL)
    assert errors(await client.wait(doomed.session_id)) == ["outcome_unknown", None]
    os.kill(bystander, signal.SIGCONT)
    (made,) = (await client.wait(other.session_id)).calls
    assert (made.error, len(made.proto.attempts)) == (None, 1)
    assert await process_of(served, "mcp-server-time") == [bystander]


async def test_the_commands_that_read_an_app_see_their_tools(served):
    _, out, err = await served.toolrail("lint", APP, "--json")
    assert any("files." in json.dumps(each) for each in json.loads(out))
    assert "simulate-research-query left out" in err
    status, out, _ = await served.toolrail("catalog", "diff", APP)
    assert (status, "everything.echo" in out) == (0, False)
    status, out, _ = await served.toolrail("call", APP, "everything.get-sum", '{"a": 1, "b": 2}')
    assert (status, "is 3" in out) == (0, True)


async def test_eval_and_run_take_an_app_with_servers(served, client):
    text = script([call("everything.echo", message="hi")])
    run = await client.run("agent", text)
    status, out, err = await served.toolrail("eval", run.session_id, "--app", APP)
    assert (status, "1 passed" in out) == (0, True), err

    env = environment(model_url=served.model.url, JOURNAL=served.folder / "journal")
    status, out, err = await toolrail("run", APP, text, "--json", env=env, cwd=served.folder)
    assert (status, json.loads(out)["output"]) == (0, '["Echo: hi"]'), err
