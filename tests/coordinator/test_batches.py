"""Calls from a caller's own loop."""

import asyncio
import json
import signal
import uuid

import grpc
import pytest

from tests.rig.fleet import KEY, until
from tests.rig.observing import kinds, most_at_once, refusal, spans
from toolrail import RequestError
from toolrail.v1.batch_pb2 import Scope
from toolrail.v1.coordinator_pb2 import ExecuteCallsRequest
from toolrail.v1.coordinator_pb2_grpc import CoordinatorServiceStub

ALL = ["*"]


def call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": uuid.uuid4().hex, "type": "function", "function": function}


def texts(batch):
    return [each["content"] for each in batch.results]


def errors(batch):
    return [each.error for each in batch.calls]


@pytest.fixture
def name():
    return uuid.uuid4().hex


async def test_results_come_in_the_form_and_order_of_the_calls(client):
    openai = call("echo", value=[1])
    anthropic = {"type": "tool_use", "id": "toolu_1", "name": "echo", "input": {"value": 2**70}}
    item = {"type": "function_call", "call_id": "c", "name": "echo", "arguments": '{"value":"é"}'}
    message = {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, anthropic]}
    batches = [await client.execute(each, tools=ALL) for each in ([openai], message, item)]
    assert [each.results for each in batches] == [
        [{"role": "tool", "tool_call_id": openai["id"], "content": "[1]"}],
        [
            {
                "type": "tool_result",
                "tool_use_id": "toolu_1",
                "content": str(2**70),
                "is_error": False,
            }
        ],
        [{"type": "function_call_output", "call_id": "c", "output": "é"}],
    ]


async def test_any_grpc_client_sends_and_gets_json_with_exact_numbers(fleet):
    calls = '[{"type":"tool_use","id":"a","name":"echo","input":{"value":0.10000000000000000001}}]'
    request = ExecuteCallsRequest(calls=calls, scope=Scope(agent="agent"))
    async with grpc.aio.insecure_channel(fleet.coordinators[0].address) as channel:
        execute = CoordinatorServiceStub(channel).ExecuteCalls
        response = await execute(request, metadata=[("authorization", f"Bearer {KEY}")])
    assert [each["tool_use_id"] for each in json.loads(response.results)] == ["a"]
    assert response.run.calls[0].call.arguments == '{"value":0.10000000000000000001}'


async def test_each_fault_is_one_calls_result(client):
    fenced, broken, halved = call("echo"), call("echo"), call("echo")
    fenced["function"]["arguments"] = '```json\n{"value": 1}\n```'
    broken["function"]["arguments"] = '{"value": '
    halved["function"]["arguments"] = '{"value": "\ud800"}'
    calls = [
        fenced,
        broken,
        halved,
        call("ecco"),
        call("read"),
        call("short_read", label="", seconds=9),
    ]
    batch = await client.execute([*calls, call("isolated_segfault")], tools=ALL)
    invalid = "invalid_arguments"
    assert errors(batch) == [
        None,
        "truncated",
        invalid,
        "unknown_tool",
        invalid,
        "timeout",
        "crashed",
    ]
    assert "The nearest: echo" in json.loads(texts(batch)[3])["message"]


async def test_the_last_call_of_a_cut_off_reply_does_not_run(client):
    message = {"tool_calls": [call("read", label="a"), call("write", label="b")]}
    completion = {"choices": [{"message": message, "finish_reason": "length"}]}
    assert errors(await client.execute(completion, tools=ALL)) == [None, "truncated"]


async def test_reads_run_together_and_a_write_keeps_its_place(fleet, client, name):
    labels = [f"{name} {n}" for n in range(3)]
    calls = [call("read", label=each, seconds=0.1, until=name) for each in labels]
    executing = asyncio.ensure_future(
        client.execute([*calls, call("write", label="w")], agent="agent")
    )
    await until(lambda: all(fleet.journal(label=each) for each in labels))
    (fleet.folder / name).touch()
    times = spans(fleet, await executing)
    assert most_at_once([times[each] for each in labels]) == 3
    assert times["w"][0] >= max(times[each][1] for each in labels)


async def test_a_retry_gets_the_first_results_and_runs_nothing(fleet, client, other_client, name):
    calls = [call("write", label=name, seconds=0.1)]
    options = {"tools": ALL, "request_id": name}
    both = await asyncio.gather(*(c.execute(calls, **options) for c in (client, other_client)))
    later = await client.execute(calls, context={"token": "renewed"}, **options)
    assert both[0].results == both[1].results == later.results
    assert len(fleet.journal(what="start", label=name)) == 1
    refused = await refusal(client.execute([call("write", label="other")], **options))
    assert refused.status == "ALREADY_EXISTS"


async def test_a_conversations_batches_take_turns_in_one_session(client, other_client, name):
    def append(client, value, user="ann"):
        calls = [call("append", key="seen", value=value)]
        return client.execute(calls, tools=ALL, conversation=name, user=user)

    batches = await asyncio.gather(*(append((client, other_client)[n % 2], n) for n in range(6)))
    (session_id,) = {each.session_id for each in batches}
    assert sorted(len(json.loads(*texts(each))) for each in batches) == [1, 2, 3, 4, 5, 6]
    # Each coordinator may have the session as it last left it.
    for turn, each in enumerate([client, other_client, client, client], 7):
        assert len(json.loads(*texts(await append(each, turn)))) == turn
    assert texts(await append(client, "own", user="bob")) == ['["own"]']
    assert kinds(await client.events(session_id)).count("agent_pinned") == 1
    assert (await client.replay(session_id)).runs == 10


async def test_tools_get_the_user_and_context_and_a_session_keeps_to_its_user(client):
    calls = [call("describe_shared")]
    first = await client.execute(calls, tools=ALL, user="ann", context={"token": "abc"})
    second = await client.execute(calls, tools=ALL, session_id=first.session_id)
    seen = [json.loads(*texts(each)) for each in (first, second)]
    assert [(e["user"], e["values"]) for e in seen] == [("ann", {"token": 3}), ("ann", {})]
    other = client.execute(calls, tools=ALL, session_id=first.session_id, user="bob")
    assert (await refusal(other)).status == "PERMISSION_DENIED"


async def test_a_batch_waits_for_approval_and_then_goes_on(fleet, client, other_client, name):
    options = {"tools": ALL, "conversation": name}
    batch = await client.execute([call("pay", amount=500), call("pay", amount=-1)], **options)
    assert (batch.status, [each.message for each in batch.pending]) == ("waiting", ["Pay 500."])
    with pytest.raises(RequestError, match=r"pay waits for a person.*finish"):
        _ = batch.results
    assert (
        "waits for a person" in (await refusal(client.execute([call("recall")], **options))).message
    )
    behind = asyncio.ensure_future(
        other_client.execute([call("pay", amount=501)], wait_for_people=True, **options)
    )
    assert not fleet.journal(session=batch.session_id, what="start")

    await client.approve(batch.pending[0], by="boss")
    assert errors(await client.finish(batch)) == [None, "negative"]

    async def pending():
        return (await client.get_run(batch.session_id)).pending

    await client.deny(*await until(pending), by="boss")
    assert errors(await behind) == ["denied"]


async def test_a_write_of_unknown_outcome_is_not_repeated_unasked(client, name):
    options = {"tools": ALL, "conversation": name}
    assert errors(await client.execute([call("write_segfault")], **options)) == ["outcome_unknown"]
    again = await client.execute([call("write_segfault")], **options)
    assert again.pending[0].message.startswith("It repeats call 1")
    await client.cancel(again)
    assert errors(await client.finish(again)) == ["cancelled"]


async def test_definitions_have_plain_names_that_calls_may_use(client):
    scope = {"tools": ["travel.*", "echo", "agent:brief"]}
    openai, responses, anthropic = [
        await client.list_tools(form, **scope) for form in ("openai", "responses", "anthropic")
    ]
    names = [each["name"] for each in anthropic]
    assert names == [e["name"] for e in responses] == [e["function"]["name"] for e in openai]
    assert names[0].startswith("travel-") and names[-2:] == ["echo", "agent-brief"]
    assert anthropic[-2]["input_schema"] == openai[-2]["function"]["parameters"]

    batch = await client.execute([call(names[0]), call("agent-brief", task="Hi")], **scope)
    assert [each.name for each in batch.calls] == [names[0].replace("-", "."), "agent:brief"]
    assert batch.calls[0].error != "unknown_tool" and texts(batch)[1] == "You said: Hi"


async def test_a_call_outside_its_batchs_scope_is_unknown(client, name):
    calls = [call("write", label=name)]
    await client.execute(calls, tools=ALL, conversation=name)
    assert errors(await client.execute(calls, agent="brief", conversation=name)) == ["unknown_tool"]
    catalog = await client.get_catalog()
    (validator,) = [e.agent.output_validator for e in catalog.agents if e.agent.name == "typed"]
    assert errors(await client.execute([call(validator)], tools=ALL)) == ["unknown_tool"]
    listed = await client.list_tools("anthropic", agent="curious")
    assert [each["name"] for each in listed] == ["read"]


async def test_large_results_arrive_whole(client):
    batch = await client.execute([call("repeat", text="ab", times=2**21)], tools=ALL)
    assert texts(batch) == ["ab" * 2**21]


@pytest.mark.parametrize(
    ("calls", "options", "status", "words"),
    [
        ([call("echo")], {}, "INVALID_ARGUMENT", "Say which tools"),
        ([call("echo")], {"agent": "agent", "tools": []}, "INVALID_ARGUMENT", "is empty"),
        ([call("echo")], {"agent": "nobody"}, "NOT_FOUND", "No agent is named"),
        ([call("echo")], {"tools": ["ecco"]}, "NOT_FOUND", "'ecco'"),
        (
            [call("echo")],
            {"tools": ALL, "session_id": str(uuid.uuid4())},
            "NOT_FOUND",
            "No session",
        ),
        ([], {"tools": ALL}, "INVALID_ARGUMENT", "no calls"),
        ("echo", {"tools": ALL}, "INVALID_ARGUMENT", "not str"),
        ([call("echo") for _ in range(1001)], {"tools": ALL}, "INVALID_ARGUMENT", "at most 1,000"),
    ],
    ids=range(8),
)
async def test_a_bad_request_is_refused_with_its_cause(client, calls, options, status, words):
    refused = await refusal(client.execute(calls, **options))
    assert refused.status == status and words in refused.message


async def test_its_session_exports_and_counts_but_has_no_model_to_go_on_with(client):
    made = call("from_schema", a=1)
    batch = await client.execute([made], tools=ALL)
    session_id = batch.session_id
    transcript = json.loads(await client.export_session(session_id, format="openai"))
    assert transcript["messages"] == [
        {"role": "assistant", "content": None, "tool_calls": [made]},
        *batch.results,
    ]
    assert await client.import_sessions(await client.export_session(session_id)) == [session_id]
    (stats,) = (await client.get_stats(agent="(batches)", tool="from_schema")).tools
    assert stats.calls.count == 1
    for request in (
        client.fork(session_id, at=1),
        client.what_if(session_id),
        client.start("agent", "Hi", session_id=session_id),
    ):
        assert "came in batches" in (await refusal(request)).message
    run = await client.run("agent", "Hi")
    refused = await refusal(client.execute([made], tools=ALL, session_id=run.session_id))
    assert "a session of their own" in refused.message


async def test_a_batch_outlives_its_coordinator_and_needs_no_model(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2, model_url="none")
    client = fleet.client()
    assert "runs only tools" in (await refusal(client.run("agent", "Hi"))).message
    calls = [call("write", label="a"), call("write", label="b", until="go")]
    executing = asyncio.ensure_future(client.execute(calls, tools=ALL))
    await until(lambda: fleet.journal(what="start", label="b"))
    fleet.coordinators[0].signal(signal.SIGKILL)
    (fleet.folder / "go").touch()
    assert texts(await executing) == ["a", "b"]
    assert len(fleet.journal(what="start")) == 2
