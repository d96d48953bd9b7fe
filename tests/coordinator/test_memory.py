import json
import uuid

import pytest

from tests.rig.model import call, script
from tests.rig.observing import errors, refusal, results, run_step, start_step
from toolrail.v1.coordinator_pb2 import StartRunRequest


async def test_memory_lasts_across_steps_runs_and_coordinators(client, other_client):
    steps = [call("remember", key="n", value=2**70)], [call("recall")]
    run = await client.run("agent", script(*steps))
    assert json.loads(results(run)[1]) == {"n": 2**70}
    again = await run_step(other_client, call("recall"), session_id=run.session_id)
    assert json.loads(results(again)[0]) == {"n": 2**70}
    assert (await client.get_session(run.session_id)).memory == {"n": 2**70}
    assert results(await run_step(client, call("recall"))) == ["{}"]


async def test_a_short_secret_reads_back_only_for_the_same_value(client, other_client):
    run = await run_step(client, call("remember", key="k", value="4711"), context={"pin": "4711"})
    later = {"session_id": run.session_id, "context": {"pin": "4711"}}
    # A value that has come back is scrubbed from the result, and so loses its tag.
    assert results(await run_step(other_client, call("recall"), **later)) == [
        '{"k":"[secret:pin]"}'
    ]
    fork = await client.fork(run.session_id, at=2)
    await client.wait(fork.session_id)
    forked = later | {"session_id": fork.session_id}
    assert results(await run_step(client, call("recall"), **forked)) == ['{"k":"[secret:pin]"}']
    renewed = await run_step(client, call("recall"), **later | {"context": {"pin": "0815"}})
    assert results(renewed)[0].startswith('{"k":"[secret:pin:')


async def test_siblings_writes_resolve_in_the_models_order_not_the_order_they_end_in(client):
    run = await run_step(
        client,
        call("remember", key="k", value="first", seconds=0.2),
        call("remember", key="k", value="second"),
    )
    assert (await client.get_session(run.session_id)).memory == {"k": "second"}


async def test_a_call_sees_the_writes_of_the_sibling_that_it_waited_for(client):
    run = await run_step(client, call("append", key="k", value=1), call("append", key="k", value=2))
    assert results(run) == ["[1]", "[1,2]"]


async def test_a_failed_calls_writes_are_dropped(client):
    run = await run_step(client, call("remember", key="k", value=1, fail=True))
    assert errors(run) == ["changed_my_mind"]
    assert (await client.get_session(run.session_id)).memory == {}


async def test_memory_past_its_limit_is_refused_and_what_was_there_stays(client):
    steps = [[call("remember", key=key, value="x" * 600)] for key in "bc"]
    run = await client.run("agent", script(*steps), memory={"a": "x" * (2**20 - 1000)})
    assert errors(run) == [None, "invalid_output"]
    assert list((await client.get_session(run.session_id)).memory) == ["a", "b"]


async def test_a_seed_reaches_tools_and_a_later_one_sets_only_its_own_keys(client):
    run = await run_step(client, call("recall"), memory={"n": 2**70, "k": None})
    assert json.loads(results(run)[0]) == {"k": None, "n": 2**70}
    await client.run("agent", "More.", session_id=run.session_id, memory={"k": "订单\0"})
    assert await client.get_memory(run.session_id) == {"k": "订单\0", "n": 2**70}
    assert await client.get_memory(run.session_id, at=1) == {"k": None, "n": 2**70}
    assert not (await client.replay(run.session_id)).divergence


async def test_the_seed_of_input_that_joins_a_run_applies_after_the_step(fleet, client):
    step = call("read", label="a", until="seeded"), call("remember", key="k", value="tool")
    run = await start_step(fleet, client, *step, started=1)
    join, half = {"session_id": run.session_id}, "x" * 600_000
    await client.start("agent", "More.", memory={"k": "client", "a": half}, **join)
    assert "a" not in await client.get_memory(run.session_id)
    error = await refusal(client.start("agent", "More.", memory={"b": half}, **join))
    assert "past 1 MiB" in error.message
    (fleet.folder / "seeded").touch()
    await client.wait(run.session_id)
    assert await client.get_memory(run.session_id) == {"a": half, "k": "client"}


async def test_memory_as_of_each_event_has_the_models_order_and_no_failed_write(client):
    run = await run_step(
        client,
        call("remember", key="k", value="first", seconds=0.2),
        call("remember", key="k", value="second"),
        call("remember", key="k", value="failed", seconds=0.1, fail=True),
        memory={"k": "seed"},
    )
    events = await client.events(run.session_id)
    ended = {e.call_ended.call: e.number for e in events if e.HasField("call_ended")}
    assert ended[2] < ended[1]
    for event in events:
        expected = "second" if event.number >= ended[2] else "seed"
        assert await client.get_memory(run.session_id, event.number) == {"k": expected}
    for at in (-1, 0, len(events) + 1):
        error = await refusal(client.get_memory(run.session_id, at))
        assert (error.status, f"1 to {len(events)}." in error.message) == ("OUT_OF_RANGE", True)


async def test_the_limit_is_on_a_seed_together_with_what_is_there(client):
    half = "x" * 600_000
    again = {"session_id": (await client.run("agent", "Hi.", memory={"a": half})).session_id}
    error = await refusal(client.run("agent", "Hi.", memory={"b": half}, **again))
    assert (error.status, "past 1 MiB" in error.message) == ("INVALID_ARGUMENT", True)
    await client.run("agent", "Hi.", memory={"a": 0, "b": half}, **again)
    assert await client.get_memory(**again) == {"a": 0, "b": half}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "NaN",
        "1e999",
        "'a'",
        "[1,]",
        "[1",
        "1 2",
        "True",
        '{"a":1,"a":2}',
        '"\\ud800"',
        "[" * 999,
    ],
    ids=lambda text: text[:14],
)
async def test_a_seed_must_be_strict_json(client, text):
    request = StartRunRequest(agent="agent", input="Hi.", memory={"k": text})
    error = await refusal(client._connection.call("StartRun", request))
    assert (error.status, "'k' in `memory`" in error.message) == ("INVALID_ARGUMENT", True)


async def test_reading_a_seed_that_is_spelled_unusually_is_not_a_write(client):
    text = script([call("remember", key="k", value="written"), call("recall")])
    memory = {"k": ' [1.10, "\\ud83d\\ude00"]'}
    request = StartRunRequest(agent="agent", input=text, memory=memory)
    run = await client.wait((await client._connection.call("StartRun", request)).session_id)
    assert json.loads(run.calls[1].result) == {"k": [1.1, "😀"]}
    assert await client.get_memory(run.session_id) == {"k": "written"}


async def test_a_request_id_stands_for_its_seed_and_its_tools_too(client):
    options = {"request_id": uuid.uuid4().hex, "memory": {"a": 1, "b": 2}, "tools": []}
    run = await client.run("agent", "Hi.", **options)
    assert (await client.run("agent", "Hi.", **options | {"memory": {"b": 2, "a": 1}})).id == run.id
    for change in [{"memory": {"a": 1}}, {"memory": None}, {"tools": None}, {"tools": ["read"]}]:
        error = await refusal(client.run("agent", "Hi.", **options | change))
        assert error.status == "ALREADY_EXISTS"
