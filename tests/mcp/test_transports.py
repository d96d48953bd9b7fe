"""The rarer paths to our own small server. Each starts several, so `make test` leaves them out."""

import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.rig.apis import call_once, load
from tests.rig.fleet import free_port, listens, until
from tests.rig.model import call as scripted
from tests.rig.observing import results, run_step
from toolrail import MCP, Agent, tool
from toolrail.testing import AsyncLocalSession, LocalSession, call
from toolrail_cli.stack.children import child

SERVER = [sys.executable, "-P", str(Path(__file__).parents[1] / "rig" / "mcp_server.py")]
HEADERS = {"Authorization": "Bearer anything"}


@asynccontextmanager
async def serving(folder, transport, port):
    argv = [*SERVER, transport, "legacy", str(port)]
    with child("A server", argv, log=folder / "server.log", stop_signal=signal.SIGKILL):
        await until(lambda: listens(port), 60)
        yield


async def test_the_older_sse_transport_works(tmp_path):
    async with serving(tmp_path, "sse", port := free_port()):
        server = MCP(url=f"http://127.0.0.1:{port}/sse", transport="sse", headers=HEADERS)
        assert (await call_once(server, "add", a=1, ctx=2))[0].result == '{"result":3}'


async def test_a_refusal_to_let_us_in_is_named_without_the_urls_key(tmp_path, caplog):
    caplog.set_level("INFO")
    async with serving(tmp_path, "http", port := free_port()):
        assert not load(MCP(url=f"http://127.0.0.1:{port}/mcp?key=not-for-the-log")).tools
    assert "did not start: it answered HTTP 401" in caplog.text
    assert "not-for-the-log" not in caplog.text


def test_a_server_that_exits_is_quoted_without_its_secret(caplog):
    script = 'echo "Bad token $TOKEN" >&2; exit 1'
    assert not load(MCP(command=["sh", "-c", script], env={"TOKEN": "not-for-the-log"})).tools
    assert "Its last words were: Bad token [secret:credential]" in caplog.text


async def test_a_write_is_sent_again_if_the_server_had_forgotten_the_session(tmp_path):
    port, replies = free_port(), [call("add", a=1, ctx=2), "Done."]
    agent = Agent(name="a", tools=[MCP(url=f"http://127.0.0.1:{port}/mcp", headers=HEADERS)])
    async with serving(tmp_path, "http", port):
        session = AsyncLocalSession(agent)
        await session.run("Go.", replies)
    async with session, serving(tmp_path, "http", port):
        assert (await session.run("Again.", replies)).calls[0].result == '{"result":3}'


def test_a_users_own_test_reaches_the_server_or_a_stand_in():
    @tool
    def fail() -> str:
        return "Not today."

    agent = Agent(name="a", tools=[MCP(command=[*SERVER, "stdio", "modern"])])
    with LocalSession(agent, tools=[fail]) as session:
        run = session.run("Go.", [call("add", a=1, ctx=2), call("fail"), "Done."])
    assert [each.result for each in run.calls] == ['{"result":3}', "Not today."]


async def test_a_worker_with_one_late_server_outlasts_redis_and_a_refused_list(own_fleet):
    fleet, command = own_fleet, ["sh", "-c", 'test -e "$0" && exec "$@"']
    command += [str(appear := fleet.folder / "appear"), *SERVER, "stdio", "modern"]
    (app := fleet.folder / "lone.py").write_text(
        "from toolrail import MCP, Agent\n"
        f"server = MCP(command={command}, queue='far', include=['add', 'learn', 'read'])\n"
        "lone = Agent(name='lone', tools=[server])"
    )
    await fleet.start()
    worker, client = await fleet.worker(app, queues="far"), fleet.client()
    appear.touch()

    async def has_joined():
        return any(each.tool.name == "add" for each in (await client.get_catalog()).tools)

    await until(has_joined, 60)
    await run_step(client, scripted("learn", name="read"), agent="lone")
    await worker.says("belongs to the running app 'app'")
    fleet.stop_redis()
    fleet.start_redis()
    run = await run_step(client, scripted("add", a=1, ctx=2), agent="lone")
    assert results(run) == ['{"result":3}']
    before = await fleet.sql("SELECT live_until FROM workers WHERE 'far' = ANY(queues)")

    async def is_still_published():
        return await fleet.sql("SELECT live_until FROM workers WHERE 'far' = ANY(queues)") != before

    await until(is_still_published)
