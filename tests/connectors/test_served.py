"""Connectors in a real worker. The tests share one, and its servers."""

import asyncio
import json
import os
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web

from tests.rig.apis import mock_api, write_document
from tests.rig.fleet import free_port, is_alive, listens, open_fleet, until
from tests.rig.model import call, script
from tests.rig.observing import errors, results, run_step
from toolrail import File
from toolrail.v1.catalog_pb2 import EFFECT_READ
from toolrail_cli.stack.children import child

pytestmark = pytest.mark.slow

APP = Path(__file__).with_name("served_app.py")
SERVER = Path(__file__).parents[1] / "rig" / "mcp_server.py"
KINDS = ["new", "old", "new_http", "old_http"]
TOKEN = "t0ken-of-the-rig"
PICTURE = b"\x89PNG\r\n\x1a\n\x00\xff"


@pytest.fixture(scope="module")
async def served(tmp_path_factory):
    async with AsyncExitStack() as stack:
        folder = tmp_path_factory.mktemp("served")
        fleet = await stack.enter_async_context(open_fleet(folder))
        fleet.api = await stack.enter_async_context(mock_api())
        ports = {"modern": free_port(), "legacy": free_port()}

        async def start_http(generation):
            argv = [sys.executable, "-P", str(SERVER), "http", generation, str(ports[generation])]
            options = {"env": fleet.environment(), "stop_signal": signal.SIGKILL}
            stack.enter_context(
                child("A server", argv, log=folder / f"{generation}.log", **options)
            )
            await until(lambda: listens(ports[generation]), 60)

        fleet.start_http = start_http
        write_document(folder, {"/x": {"get": {}, "post": {}}})
        (folder / "mcp.json").write_text('{"mcpServers": {"gone": {"command": "no-such-server"}}}')
        await asyncio.gather(fleet.coordinator(), *map(start_http, ports))
        await fleet.worker(
            APP,
            RIG_SERVER=SERVER,
            RIG_TOKEN=TOKEN,
            API_URL=fleet.api.url,
            NEW_HTTP_URL=f"http://127.0.0.1:{ports['modern']}/mcp",
            OLD_HTTP_URL=f"http://127.0.0.1:{ports['legacy']}/mcp",
        )
        (folder / "appear").touch()
        yield fleet


@pytest.fixture(scope="module")
def client(served):
    return served.client()


async def about(client, kind):
    return json.loads(results(await run_step(client, call(f"{kind}.about_me")))[0])


async def tools(client):
    return {each.tool.name: each.tool for each in (await client.get_catalog()).tools}


async def start_work(served, client, kind, label):
    run = await client.start("agent", script([call(f"{kind}.work", label=label, until=label)]))
    (started,) = await until(lambda: served.journal(what="start", label=label))
    return run, started["pid"]


@pytest.mark.parametrize("kind", KINDS)
async def test_tools_resources_and_prompts_work_through_a_run(client, kind):
    run = await run_step(
        client,
        call(f"{kind}.add", a=2**70, ctx=1),
        call(f"{kind}.add", a="many"),
        call(f"{kind}.fail"),
        call(f"{kind}.draw"),
        call(f"{kind}.list_resources"),
        call(f"{kind}.read_resource", uri="notes://welcome"),
        call(f"{kind}.read_resource", uri="pictures://dot"),
        call(f"{kind}.list_prompts"),
        call(f"{kind}.get_prompt", name="review", arguments={"code": "x"}),
    )
    added, _, failed, drawn, listed, note, _, prompts, prompt = results(run)
    assert errors(run) == [None, "invalid_arguments", "tool_error", *[None] * 6]
    assert (json.loads(added), note) == ({"result": 2**70 + 1}, "Hello.")
    assert "The shelf is empty." in failed and json.loads(drawn)[0] == "A dot."
    assert "notes://welcome" in listed and "pictures://{name}" in listed and "review" in prompts
    assert json.loads(prompt) == [{"role": "user", "content": "Review x"}]
    files = [await client.download(run.session_id, each.id) for each in run.files]
    assert files == [File(PICTURE, "image/png"), File(PICTURE, "image/png", "dot")]
    assert (await about(client, kind))["protocol"][:4] == ("2026" if "new" in kind else "2025")


async def test_a_tool_is_a_write_unless_the_annotations_are_trusted(client):
    found = await tools(client)
    reads = [found[each].effect == EFFECT_READ for each in ("new.add", "new.work", "old.add")]
    assert reads == [True, False, False]


async def test_a_server_gets_only_what_it_was_given_and_its_secrets_do_not_come_back(client):
    environment = (await about(client, "new"))["env"]
    usual = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}  # Python sets the last
    assert environment.keys() - usual == {"JOURNAL", "GIVEN", "SERVER_TOKEN"}
    assert (environment["GIVEN"], environment["SERVER_TOKEN"]) == ("yes", "[secret:credential]")
    assert (await about(client, "new_http"))["authorization"] == "[secret:credential]"


@pytest.mark.parametrize("kind", KINDS)
async def test_progress_is_relayed_and_a_cancel_reaches_the_server(served, client, kind):
    run, pid = await start_work(served, client, kind, label := f"cancel-{kind}")
    async for event in client.watch(run.session_id):
        if event.HasField("call_progress"):
            break
    assert (event.call_progress.message, event.call_progress.fraction) == ("Warming up", 0.25)
    await client.cancel(run.session_id)
    await until(lambda: served.journal(what="cancelled", label=label))
    assert [each.error for each in (await client.wait(run.session_id)).calls] == ["outcome_unknown"]
    assert (await about(client, kind))["pid"] == pid


async def test_killing_a_server_fails_only_its_calls_and_it_is_started_again(served, client):
    started = [await start_work(served, client, kind, f"kill-{kind}") for kind in KINDS]
    for _, pid in started[1::2]:
        os.kill(pid, signal.SIGKILL)
    for run, _ in started[1::2]:
        assert errors(await client.wait(run.session_id)) == ["outcome_unknown"]
    for kind, (run, _) in zip(KINDS[::2], started[::2], strict=True):
        (served.folder / f"kill-{kind}").touch()
        assert errors(await client.wait(run.session_id)) == [None]
    assert errors(await run_step(client, call("old_http.work", label="unsent"))) == ["unavailable"]

    await served.start_http("legacy")
    for kind, (_, pid) in zip(KINDS[1::2], started[1::2], strict=True):
        assert (await about(client, kind))["pid"] != pid
        assert len(served.journal(what="start", label=f"kill-{kind}")) == 1


async def test_a_hung_server_times_out_and_the_next_call_goes_to_its_successor(served, client):
    pid = (await about(client, "new"))["pid"]
    run = await run_step(client, call("new.hang", label="hang"), call("new.work", label="next"))
    assert errors(run) == ["outcome_unknown", None] and "timeout of 1 s" in run.calls[0].message
    assert served.journal(what="start", label="next")[0]["pid"] != pid and not is_alive(pid)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_changed_list_is_published_again(client, kind):
    await run_step(client, call(f"{kind}.learn", name="fresh", forget="fail"))

    async def has_changed():
        found = await tools(client)
        return f"{kind}.fresh" in found and f"{kind}.fail" not in found

    await until(has_changed)
    run = await run_step(client, call(f"{kind}.fresh"), call(f"{kind}.fail"), call("own"))
    assert errors(run) == [None, "unknown_tool", None] and results(run)[0] == "I am fresh"


async def test_a_pinned_call_of_a_tool_that_is_removed_does_not_wait_for_a_worker(served, client):
    removing = call("old.learn", name="other", forget="draw")
    waiting = call("old.work", label="removed", until="removed")
    run = await client.start("agent", script([removing, waiting, call("old.draw")]))

    async def is_removed():
        return "old.draw" not in await tools(client)

    await until(is_removed)
    (served.folder / "removed").touch()
    assert "replaced or removed it" in (await client.wait(run.session_id)).calls[2].message


async def test_a_server_that_starts_late_joins_but_cannot_take_a_name(served, client):
    worker = served.workers[0]
    assert "'gone' did not start: no-such-server: No such file" in worker.log
    assert "'mute' did not start: it did not list its tools within 0.2 s" in worker.log

    async def has_joined():
        return "learn" in await tools(client)

    await until(has_joined, 60)
    (version,) = (await client.get_catalog()).versions
    assert version.app.servers_without_tools == 3  # gone, echo and mute
    await run_step(client, call("learn", name="own"))
    await worker.says("their names are taken: own")
    assert results(await run_step(client, call("own"))) == ["mine"]


async def test_a_blocking_tool_does_not_disturb_a_connectors_write(served, client):
    answered = asyncio.Event()

    async def slowly(_):
        await answered.wait()
        return web.Response(text="done")

    served.api.answers = [slowly]
    posting = await client.start("agent", script([call("api.post_x")]))
    working, _ = await start_work(served, client, "old", "beside")
    await until(lambda: served.api.received)
    await run_step(client, call("block"))
    assert "'block' blocked" in served.workers[0].log
    answered.set()
    (served.folder / "beside").touch()
    for run in (posting, working):
        assert errors(await client.wait(run.session_id)) == [None]
        kinds = [each.WhichOneof("kind") async for each in client.watch(run.session_id)]
        assert kinds.count("attempt_granted") == 1


async def test_a_read_is_retried_after_the_wait_that_the_api_asks_for(served, client):
    served.api.answers = [web.Response(status=429, headers={"Retry-After": "1"})]
    (made,) = (await run_step(client, call("api.get_x"))).calls
    first, second = made.proto.attempts
    assert (made.error, first.retry_after_seconds) == (None, 1)
    assert second.start_time.ToNanoseconds() - first.end_time.ToNanoseconds() >= 10**9
