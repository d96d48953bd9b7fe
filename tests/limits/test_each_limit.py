"""Each limit of docs/limits.md, just below and far above."""

import asyncio
import io
import json
import uuid
from contextlib import AsyncExitStack, aclosing

import pytest

from tests.limits.conftest import APP, MAX_RUNS, MAX_STREAMS, ROOT
from tests.rig import hostile
from tests.rig.console import gateway, visitor
from tests.rig.fleet import KEY
from tests.rig.model import call, script
from toolrail import Agent, RequestError

KIB, MIB = 2**10, 2**20


@pytest.fixture
def play(fleet, client):
    """Run an agent whose model makes these replies, which need not fit in a request."""

    async def play(*steps, agent="agent"):
        steps = [each if isinstance(each, dict) else {"calls": each} for each in steps]
        fleet.model.players[name := uuid.uuid4().hex] = lambda _: (
            steps.pop(0) if steps else {"text": "Done."}
        )
        return await client.run(agent, name)

    return play


def written(name, arguments):
    return {"name": name, "arguments": arguments}


async def test_a_request(fleet, client):
    fleet.model.players[large := "x" * (16 * MIB - KIB)] = lambda _: {"text": "Read."}
    assert (await client.run("agent", large)).output == "Read."
    with pytest.raises(RequestError, match="limit is 16 MiB"):
        await client.run("agent", "x" * 200 * MIB)


@pytest.mark.parametrize(
    ("option", "limit", "words"),
    [
        ("context", MIB, "1 MiB"),
        ("memory", MIB, "1 MiB"),
        ("instructions", 64 * KIB, "64 KiB"),
        ("user", 256, "256 characters"),
        ("request_id", 256, "256 characters"),
    ],
)
async def test_the_parts_of_a_request(client, option, limit, words):
    def of(size):
        return {option: {"k": "x" * size} if option in ("context", "memory") else "x" * size}

    assert (await client.run("agent", "Hello.", **of(limit - 32))).status == "completed"
    with pytest.raises(RequestError, match=words):
        await client.run("agent", "Hello.", **of(15 * MIB))


async def test_a_note(client):
    (made,) = (await client.run("agent", script([call("ping")]))).calls
    await client.record_feedback(made, right_tool=True, by="ann", note="x" * 10_000)
    with pytest.raises(RequestError, match="10,000 characters"):
        await client.record_feedback(made, right_tool=True, by="ann", note="x" * 15 * MIB)


async def test_an_import(client):
    said = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    padded = json.dumps({"messages": said}).encode().ljust(256 * MIB)
    assert len(await client.import_sessions(padded)) == 1
    with pytest.raises(RequestError, match="256 MiB"):
        await client.import_sessions(bytes(1024 * MIB))


async def test_what_the_gateway_takes(fleet):
    async with gateway(fleet.coordinators[0].address) as url, visitor(url) as person:

        async def chat(turns, size=0):
            said = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hi."}]
            body = json.dumps({"model": "agent", "messages": (said * turns)[:-1]}).encode()
            headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
            data = io.BytesIO(body.ljust(size))
            return await person.request("POST", "/v1/chat/completions", data=data, headers=headers)

        assert (await chat(1, 15 * MIB)).status == 200
        assert "15 MiB" in await (await chat(1, 200 * MIB)).text()
        assert (await chat(5000)).status == 200
        assert "5,000 messages" in await (await chat(100_000)).text()
        assert (await person.log_in(padding="x" * (2 * MIB - KIB))).status == 303
        assert "2 MiB" in await (await person.post("/login", padding="x" * 20 * MIB)).text()


async def test_arguments(play):
    below = await play([call("measure", value="x" * (16 * MIB - KIB))])
    assert below.calls[0].result == str(16 * MIB - KIB)
    above, sibling = (await play([call("measure", value="x" * 100 * MIB), call("ping")])).calls
    assert (above.error, sibling.result) == ("invalid_arguments", "pong")
    assert "limit of 16 MiB" in above.message


async def test_the_depth_and_digits_of_arguments(play):
    values = ["[" * 99 + "]" * 99, "[" * 10**6 + "]" * 10**6, "9" * 4299, "9" * 10**6]
    run = await play([written("measure", f'{{"value": {each}}}') for each in values])
    shallow, deep, short, long = run.calls
    assert (shallow.result, short.result) == ("198", "4299")
    assert "100" in deep.message and "4300 digits" in long.message


@pytest.mark.parametrize(
    ("tool", "limit", "words"),
    [
        ("text", 16 * MIB, "16 MiB"),
        ("remember", MIB, "1 MiB"),
        ("file", 32 * MIB, "32 MiB"),
        ("save", 64 * KIB, "64 KiB"),
    ],
)
async def test_what_a_tool_gives(play, tool, limit, words):
    assert not (await play([call(tool, size=limit - KIB)])).calls[0].error
    (above,) = (await play([call(tool, size=200 * MIB)])).calls
    assert above.error and words in str(above.proto)


@pytest.mark.parametrize(
    ("size", "below", "above", "words"),
    [(8, 100, 10_000, "100 files"), (16 * MIB - KIB, 4, 16, "64 MiB")],
)
async def test_the_files_of_a_result(play, size, below, above, words):
    assert not (await play([call("files", count=below, size=size)])).calls[0].error
    (refused,) = (await play([call("files", count=above, size=size)])).calls
    assert refused.error and words in str(refused.proto)


async def test_the_depth_of_a_result(play):
    shallow, deep = (await play([call("nest", depth=99), call("nest", depth=10**5)])).calls
    assert json.loads(shallow.result) == hostile.nested(99)
    assert deep.error == "invalid_output"


async def test_calls_in_a_reply(play):
    below = await play([call("ping")] * 2000)
    assert [each.error for each in below.calls].count("denied") == 2000 - 100  # by max_calls
    markup = '<tool_call>{"name": "ping", "arguments": {}}</tool_call>\n'
    for reply in ([call("ping")] * 50_000, {"text": markup * 50_000}):
        above = await play(reply)
        assert (above.status, above.calls) == ("failed", [])
        assert "limit of 2,000 calls" in above.reason


async def test_calls_in_a_batch(client):
    def calls(count):
        ping = {"name": "ping", "arguments": "{}"}
        return [{"id": f"c{n}", "type": "function", "function": ping} for n in range(count)]

    batch = await client.execute(calls(1000), tools=["ping"])
    assert {each.result for each in batch.calls} == {"pong"}
    with pytest.raises(RequestError, match=r"1,?000"):
        await client.execute(calls(100_000), tools=["ping"])


async def test_the_text_of_a_reply(play):
    assert len((await play({"text": "x" * (16 * MIB - KIB)})).output) == 16 * MIB - KIB
    assert "limit of 16 MiB" in (await play({"text": "x" * 100 * MIB})).reason


async def test_the_stream_of_a_reply(play):
    assert (await play({"padding": 255, "text": "Read."})).output == "Read."
    assert "256 MiB" in (await play({"padding": 10**5, "text": "Read."})).reason


@pytest.mark.parametrize("piece", ["<tool_call>{", "[a(", '{"name":\n', "`<a>[{"])
async def test_a_megabyte_of_text_that_looks_like_calls(play, piece):
    assert (await play({"text": piece * (MIB // len(piece))})).status != "running"


async def test_a_large_value_by_reference(play):
    run = await play([call("rows", count=300_000)], [call("count", rows={"value_from": "r1"})])
    assert run.calls[1].result == "300000"


@pytest.mark.parametrize("name", hostile.ENDLESS)
async def test_a_schema_that_would_take_hours(play, client, name):
    schema, value = hostile.ENDLESS[name]
    run = await play([call(name.replace(" ", "_"), value=value)], agent="strict")
    assert run.calls[0].error == "invalid_arguments" and "limit of 2 s" in run.calls[0].message

    recorded = await client.run("agent", script([call("measure", value=value)]))
    report = await client.what_if(recorded.session_id, ask="never", schemas={"measure": schema})
    assert "limit of 2 s" in str(report.misfits)


async def test_an_answers_schema_that_would_take_hours(client):
    schema, value = hostile.ENDLESS["backtracking"]
    recorded = await client.run("agent", script(text=json.dumps({"value": value})))
    typed = Agent(name="typed", output=schema)
    report = await client.what_if(recorded.session_id, ask="never", as_agent=typed, stop_early=True)
    assert "limit of 2 s" in report.divergence.diff


async def test_awkward_schemas_that_can_be_checked(play, client):
    calls = [
        call("cycle", value=None),
        call("defaults"),
        call("password", value="secret123"),
        call("password", value="secret"),
        call("strings", value=[1] * 10**6),
    ]
    run = await play(calls, calls[:2], calls[:2], agent="strict")
    assert [each.error for each in run.calls[:5]] == [None] * 3 + ["invalid_arguments"] * 2
    assert (await client.get_catalog(with_findings=True)).tools


async def test_the_size_and_depth_of_a_schema(client):
    recorded = await client.run("agent", script([call("measure", value=1)]))

    async def try_schema(schema):
        schemas = {"measure": hostile.taking(schema)}
        return await client.what_if(recorded.session_id, ask="never", schemas=schemas)

    def deep(levels):
        return json.loads('{"items":' * levels + "{}" + "}" * levels)

    for below in ({"description": "x" * (MIB - KIB)}, deep(196)):
        assert not (await try_schema(below)).misfits
    for above, words in (({"description": "x" * 15 * MIB}, "1 MiB"), (deep(800), "200 levels")):
        with pytest.raises(RequestError, match=f"limit of {words}"):
            await try_schema(above)


async def test_open_streams(fleet, client):
    session_id = (await client.run("agent", "Hello.")).session_id
    secret = (await client.create_key("read", tenant="other")).secret

    async def watch(stack):
        events = await stack.enter_async_context(aclosing(client.watch(session_id, follow=True)))
        return await anext(events)

    async with AsyncExitStack() as stack:
        await asyncio.gather(*(watch(stack) for _ in range(MAX_STREAMS)))
        more = await asyncio.gather(*(watch(stack) for _ in range(2000)), return_exceptions=True)
        assert all(f"limit of {MAX_STREAMS} open streams" in str(each) for each in more)
        assert [each async for each in fleet.client(api_key=secret).list_pending()] == []


async def test_runs_on_a_coordinator(fleet):
    """Another tenant fills it, and the bystander's is let in as below its share."""
    await fleet.worker(APP, api_key=await fleet.key("worker", tenant="busy"), PYTHONPATH=ROOT)
    busy = fleet.client(api_key=await fleet.key("admin", tenant="busy"))
    held = script(text="Done.", until="room")
    started = [await busy.start("agent", held) for _ in range(MAX_RUNS)]
    starts = (busy.start("agent", held) for _ in range(1000))
    more = await asyncio.gather(*starts, return_exceptions=True)
    fleet.model.gates["room"].set()
    assert all(f"limit of {MAX_RUNS} runs" in str(each) for each in more)
    assert {(await busy.wait(each.session_id)).output for each in started} == {"Done."}
