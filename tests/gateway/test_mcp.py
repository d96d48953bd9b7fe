"""The catalog as an MCP server, through the official client, in both eras of the protocol."""

import asyncio
import base64
import json
import uuid
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from tests.rig.console import gateway, visitor
from tests.rig.fleet import KEY, TOOLRAIL, is_alive, until
from tests.rig.jobs import drawing

ERAS = {"2026-07-28": "auto", "2025-11-25": "legacy"}


@pytest.fixture(scope="module")
async def url(fleet):
    async with gateway(fleet.coordinators[0].address) as url:
        yield url


@pytest.fixture(scope="module")
async def key(fleet):
    return await fleet.key("run")


@pytest.fixture(params=ERAS)
def connect(request, url, key):
    @asynccontextmanager
    async def connect(query="", **headers):
        async with (
            httpx2.AsyncClient(
                headers={"Authorization": f"Bearer {key}", **headers}, timeout=60
            ) as http,
            Client(
                streamable_http_client(f"{url}/mcp{query}", http_client=http),
                mode=ERAS[request.param],
            ) as mcp,
        ):
            assert mcp.protocol_version == request.param
            yield mcp

    return connect


@pytest.fixture
def label():
    return uuid.uuid4().hex


async def ignore(*_):
    pass


def text(result):
    return result.content[0].text


async def test_tools_and_agents_are_listed_as_they_are(connect, client):
    async with connect() as mcp:
        tools = {each.name: each for each in (await mcp.list_tools()).tools}
        offered = mcp.server_capabilities.model_dump(exclude_none=True)
    assert {name: value for name, value in offered.items() if value} == {
        "tools": {"list_changed": False}
    }
    hints = {
        name: (tools[name].annotations.read_only_hint, tools[name].annotations.idempotent_hint)
        for name in ("read", "write", "repeatable_write", "agent-brief")
    }
    assert list(hints.values()) == [(True, True), (False, False), (False, True), (False, False)]
    assert tools["read"].input_schema["required"] == ["label"]
    assert tools["read_total"].output_schema["type"] == "object"
    assert tools["repeat"].output_schema is None
    validators = {each.agent.output_validator for each in (await client.get_catalog()).agents}
    assert any(validators) and not {each.replace(".", "-") for each in validators} & set(tools)


async def test_results_failures_files_and_agents(connect):
    async with connect("?tools=read_total,append,draw,save,isolated_segfault,agent:brief") as mcp:
        assert (await mcp.call_tool("read_total", {"value": 2**70})).structured_content == {
            "total": 2**70
        }
        listed = await mcp.call_tool("append", {"key": "k", "value": 1})
        assert (text(listed), listed.structured_content) == ("[1]", {"result": [1]})
        for name, error in (("read_total", "invalid_arguments"), ("isolated_segfault", "crashed")):
            failed = await mcp.call_tool(name, {})
            assert failed.is_error and json.loads(text(failed))["error"] == error
        with pytest.raises(MCPError, match="No tool is named 'write'"):
            await mcp.call_tool("write", {"label": "outside the scope"})

        _, image = (await mcp.call_tool("draw", {"size": 9})).content
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", drawing(9))
        table = {"hexadecimal": "ff00", "media_type": "text/csv", "name": "a.csv"}
        _, file = (await mcp.call_tool("save", table)).content
        assert base64.b64decode(file.resource.blob) == b"\xff\x00"
        assert text(await mcp.call_tool("agent-brief", {"task": "Hi"})) == "You said: Hi"


async def test_the_url_and_a_header_say_whom_calls_are_for(connect, url, label):
    query = f"?agent=agent&user=ann&conversation={label}"
    async with connect(query, **{"Toolrail-Context": '{"token": "abc"}'}) as mcp:
        seen = (await mcp.call_tool("describe_shared", {})).structured_content
        assert (seen["user"], seen["values"]) == ("ann", {"token": 3})
        await asyncio.gather(*(mcp.call_tool("append", {"key": "k", "value": 1}) for _ in range(2)))
    async with connect(query) as mcp:
        assert text(await mcp.call_tool("recall", {})) == '{"k":[1,1]}'
    async with visitor(url) as person:
        page = await person.read(f"/sessions/{seen['session']}")
    assert "1 call from the caller" in page and "Fork" not in page and "composer" not in page


async def test_progress_is_relayed(fleet, connect, label):
    reports = []

    async def note(*report):
        reports.append(report)
        if report[0] == 1:
            (fleet.folder / label).touch()

    async with connect("?tools=count_shared") as mcp:
        arguments = {"times": 4, "until": label}
        assert (
            text(await mcp.call_tool("count_shared", arguments, progress_callback=note))
            == "counted"
        )
    assert reports[-1] == (1, 1, "row 4")


@pytest.mark.parametrize("options", [{}, {"progress_callback": ignore}], ids=["quiet", "aloud"])
async def test_a_clients_cancel_stops_the_call(fleet, connect, client, label, options):
    async with connect("?tools=sync_read") as mcp:
        calling = asyncio.ensure_future(
            mcp.call_tool("sync_read", {"label": label, "seconds": 60}, **options)
        )
        (started,) = await until(lambda: fleet.journal(label=label))
        calling.cancel()
        assert [each.error for each in (await client.wait(started["session"])).calls] == [
            "cancelled"
        ]
        assert not is_alive(started["pid"])
        assert text(await mcp.call_tool("sync_read", {"label": "next"})) == "next"


async def test_calls_that_wait_together_run_together_and_end_apart(fleet, connect, client, label):
    def slow():
        return asyncio.ensure_future(mcp.call_tool("read", {"label": label, "seconds": 60}))

    async with connect(f"?tools=read&conversation={label}") as mcp:
        ahead = slow()
        (started,) = await until(lambda: fleet.journal(label=label))
        waiting = [slow(), slow()]
        quick = asyncio.ensure_future(mcp.call_tool("read", {"label": "quick"}))
        for _ in range(3):  # the three have long been in line by the time that these are answered
            await mcp.list_tools()
        ahead.cancel()
        assert text(await quick) == "quick"
        await until(lambda: len(fleet.journal(label=label)) == 3)

        async def errors():
            return [e.error for e in (await client.get_run(started["session"])).calls if e.error]

        waiting[0].cancel()
        assert await until(errors) == ["cancelled"]
        assert not waiting[1].done()
        waiting[1].cancel()
        assert text(await mcp.call_tool("read", {"label": "next"})) == "next"


async def test_a_write_that_the_client_gave_up_is_not_repeated_unasked(
    fleet, connect, client, label
):
    arguments = {"label": label, "seconds": 60}

    async def pending():
        return [each async for each in client.list_pending() if each.arguments == arguments]

    async with connect("?tools=write") as mcp:
        calling = asyncio.ensure_future(mcp.call_tool("write", arguments))
        (started,) = await until(lambda: fleet.journal(label=label))
        calling.cancel()
        await client.wait(started["session"])
        calling = asyncio.ensure_future(mcp.call_tool("write", arguments))
        await client.deny((await until(pending))[0], by="boss")
        assert json.loads(text(await calling))["error"] == "denied"
    assert len(fleet.journal(label=label)) == 1


async def test_a_call_that_needs_approval_waits_for_it(fleet, connect, client, label):
    messages = asyncio.Queue()

    async def note(_, __, message):
        messages.put_nowait(message)

    async with connect("?tools=guarded_write") as mcp:
        calling = asyncio.ensure_future(
            mcp.call_tool("guarded_write", {"label": label}, progress_callback=note)
        )
        message = await messages.get()
        (pending,) = [e async for e in client.list_pending() if e.arguments == {"label": label}]
        assert f"session {pending.session_id}) waits for approval" in message
        assert not (calling.done() or fleet.journal(label=label))
        await client.approve(pending, by="boss")
        assert text(await calling) == label


async def test_each_call_of_a_batch_hears_of_its_own_approval(connect, client, label):
    waiting = asyncio.Queue()

    def guarded(name):
        async def note(*_):
            waiting.put_nowait(name)

        return mcp.call_tool("guarded_write", {"label": label + name}, progress_callback=note)

    async with connect(f"?tools=guarded_write&conversation={label}") as mcp:
        calling = {name: asyncio.ensure_future(guarded(name)) for name in "abc"}
        for _ in calling:
            arguments = {"label": label + (name := await waiting.get())}
            (pending,) = [e async for e in client.list_pending() if e.arguments == arguments]
            await client.approve(pending, by="boss")
            assert text(await calling[name]) == label + name


async def test_a_waiting_call_holds_up_no_other_tenants_conversation(fleet, connect, client, label):
    async def pending():
        return [each async for each in client.list_pending() if each.arguments == {"label": label}]

    query, other = f"?user=ann&conversation={label}", await fleet.key("run", tenant="bystander")
    async with connect(query) as ours, connect(query, Authorization=f"Bearer {other}") as theirs:
        calling = asyncio.ensure_future(ours.call_tool("guarded_write", {"label": label}))
        (waiting,) = await until(pending)
        with pytest.raises(MCPError):  # that tenant has no tools
            await theirs.call_tool("guarded_write", {"label": label})
        await client.approve(waiting, by="boss")
        assert text(await calling) == label


@pytest.mark.parametrize(
    ("query", "headers", "status"),
    [
        ("", {"Authorization": "Bearer wrong"}, 401),
        ("", {"Origin": "http://elsewhere.test"}, 403),
        ("", {"Host": "elsewhere.test"}, 421),
        ("", {"Toolrail-Context": "[]"}, 400),
        ("?tool=read", {}, 400),
        ("?tools=", {}, 400),
    ],
)
async def test_a_bad_request_is_refused_before_the_handshake(url, query, headers, status):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {KEY}"} | headers) as http:
        assert (await http.post(f"{url}/mcp{query}", json={})).status_code == status


@pytest.mark.parametrize("mode", ERAS.values())
async def test_a_desktop_client_has_one_session_over_stdio(fleet, mode):
    command, *arguments = [*TOOLRAIL, "mcp", "--tools", "recall,append", "--user", "ann"]
    server = StdioServerParameters(command=command, args=arguments, env=fleet.environment())
    async with Client(server, mode=mode) as mcp:
        assert [each.name for each in (await mcp.list_tools()).tools] == ["append", "recall"]
        for expected in ("[1]", "[1,1]"):
            assert text(await mcp.call_tool("append", {"key": "k", "value": 1})) == expected


async def test_a_desktop_client_that_quits_takes_its_call_with_it(fleet, client, label):
    server = await asyncio.create_subprocess_exec(
        *TOOLRAIL, "mcp", env=fleet.environment(), stdin=PIPE, stdout=PIPE
    )
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "", "version": ""},
    }
    waiting = {"name": "guarded_write", "arguments": {"label": label}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": waiting},
    ):
        server.stdin.write(f"{json.dumps({'jsonrpc': '2.0', **message})}\n".encode())

    async def pending():
        return [each async for each in client.list_pending() if each.arguments == {"label": label}]

    (call,) = await until(pending, 60)
    server.stdin.close()
    assert await server.wait() == 0
    assert (await client.get_call(call.session_id, 1)).error == "cancelled"
