"""A client with gRPC's default limits can read any session, and ours sees it whole."""

import json

import grpc
import pytest

from tests.rig.fleet import KEY
from tests.rig.model import call, script
from tests.rig.observing import refusal
from toolrail.abridged import read_into
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from toolrail_coordinator.api.abridging import BUDGET_BYTES, in_parts, serialize

AUTH = {"metadata": (("authorization", f"Bearer {KEY}"),)}


@pytest.fixture
async def plain(fleet):
    async with grpc.aio.insecure_channel(fleet.coordinators[0].address) as channel:
        yield CoordinatorServiceStub(channel)


async def read_plainly(plain, session_id):
    """The run and the log, having checked that each way of reading them agrees."""
    session = {"session_id": session_id}
    watch = plain.WatchSession(api.WatchSessionRequest(**session), **AUTH)
    watched = [event async for page in watch for event in page.events if event.number]
    listed = []
    while len(listed) < len(watched):
        request = api.ListEventsRequest(after=len(listed), **session)
        listed += (await plain.ListEvents(request, **AUTH)).events
    assert listed == watched
    run = (await plain.GetRun(api.GetRunRequest(**session), **AUTH)).run
    (again,) = (await plain.GetSession(api.GetSessionRequest(**session), **AUTH)).runs
    assert (again.status, len(again.calls)) == (run.status, len(run.calls))
    return run, listed


def results_in(events):
    ends = sorted((e.call_ended for e in events if e.HasField("call_ended")), key=lambda e: e.call)
    return [end.outcome.result for end in ends]


async def assert_whole(client, session_id, expected):
    (run,) = (await client.get_session(session_id)).runs
    assert run == await client.wait(session_id)
    assert [each.result for each in run.calls] == expected
    assert not any(each.is_abridged or each.attempts[0].withheld_bytes for each in run.proto.calls)
    events = await client.events(session_id)
    assert results_in(events) == expected
    assert [each async for each in client.watch(session_id) if each.number] == events
    return run, events


async def test_a_10_mb_result_is_withheld_and_streamed(fleet, client, plain):
    calls = [call("repeat", text="0123456789", times=10**6), call("repeat", text="small", times=1)]
    whole = "0123456789" * 10**6
    started = await client.start("bulky", script(calls, text="Done.", until="abridged"))
    session_id = started.session_id
    # Twice from the owner's memory, which the first must leave as it was.
    for _ in range(2):
        async for event in client.watch(session_id):
            if event.call_ended.call == 1:
                assert event.call_ended.outcome.result == whole
                break
    fleet.model.gates["abridged"].set()

    run, events = await read_plainly(plain, session_id)
    large, small = (each.attempts[0] for each in run.calls)
    assert (large.result, round(large.withheld_bytes, -2)) == ("", 10**7)
    assert (small.result, small.withheld_bytes) == ("small", 0)
    assert results_in(events) == ["", "small"]
    parts = plain.ReadResults(api.ReadResultsRequest(session_id=session_id, calls=[1]), **AUTH)
    assert "".join([part.text async for part in parts]) == whole
    await assert_whole(client, session_id, [whole, "small"])


async def test_500_results_of_20_kb_are_withheld_only_as_far_as_need_be(client, plain):
    calls = [call("repeat", text=f"{n:04}", times=5000) for n in range(500)]
    started = await client.start("bulky", script(calls, text="Done."))
    run, events = await read_plainly(plain, started.session_id)
    expected = [f"{n:04}" * 5000 for n in range(500)]
    assert BUDGET_BYTES - 21_000 < run.ByteSize() <= BUDGET_BYTES
    for each, result in zip(run.calls, expected, strict=True):
        assert each.attempts[0].result == ("" if each.is_abridged else result)
    assert results_in(events) == expected
    await assert_whole(client, started.session_id, expected)


async def test_a_large_result_that_is_the_runs_output_is_withheld_there_too(client, plain):
    started = await client.start("bulky", script([call("bulky_end", text="ab", times=2_200_000)]))
    run, events = await read_plainly(plain, started.session_id)
    assert (run.output, run.output_call, events[-1].run_ended.withheld_bytes) == ("", 1, 4_400_000)
    run, events = await assert_whole(client, started.session_id, ["ab" * 2_200_000])
    assert run.output == events[-1].run_ended.output == "ab" * 2_200_000


async def test_many_long_failures_are_abridged(client, plain):
    calls = [call("complain", text=f"{n:02}", times=30_000) for n in range(40)]
    await client.run("bulky", script(calls, text="Done."))
    page = await plain.ListFailedCalls(api.ListFailedCallsRequest(error="wordy"), **AUTH)
    assert len(page.calls) == 40 and 0 < sum(each.is_abridged for each in page.calls) < 40
    messages = [each.message async for each in client.list_failed_calls(error="wordy")]
    assert messages == [f"{n:02}" * 30_000 for n in reversed(range(40))]


async def test_a_call_or_an_event_that_is_not_there_is_not_found(client):
    session_id = (await client.run("agent", "Hi.")).session_id
    for request in [
        client.get_call(session_id, 1),
        read_into(client._connection, session_id, "events", {0: pb.Event()}),
        read_into(client._connection, session_id, "events", {99: pb.Event()}),
    ]:
        assert (await refusal(request)).status == "NOT_FOUND"


async def test_all_that_is_withheld_comes_back_even_if_the_stream_breaks():
    late = pb.Outcome(result="l" * 2**22, memory={"k": "1"}, detail="why")
    wholes = [
        api.CallView(
            call=pb.Call(number=number, arguments=json.dumps({"a": "a" * 2**22})),
            attempts=[pb.Outcome(result="r" * 2**21)],
            late_outcomes=[late],
            ended=True,
        )
        for number in (1, 2)
    ]
    data = serialize(api.ListFailedCallsResponse(calls=wholes))
    assert len(data) < 1000

    class Breaking:
        async def stream(self, method, request):
            for length in (11, None):
                copies = api.RunView(calls=[wholes[n - 1] for n in request().calls]).calls
                for part in [part for each in copies for part in in_parts(each)][:length]:
                    assert part.ByteSize() < BUDGET_BYTES
                    yield part

    calls = api.ListFailedCallsResponse.FromString(data).calls
    await read_into(Breaking(), "session", "calls", dict(enumerate(calls, 1)))
    assert list(calls) == wholes
