import asyncio
import hashlib
import json
import uuid

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.rig.fleet import KEY
from tests.rig.model import call, script
from tests.rig.observing import refusal, results, run_step, start_step
from toolrail.v1 import coordinator_pb2
from toolrail_cli.stack.programs import install
from toolrail_coordinator.api.server import SERVICE


async def test_a_request_id_starts_one_run_however_it_is_raced(fleet, client, other_client):
    text, request_id = script([call("write", label="once")]), uuid.uuid4().hex
    runs = await asyncio.gather(
        *(each.run("agent", text, request_id=request_id) for each in [client, other_client] * 4)
    )
    assert len({run.id for run in runs}) == 1
    assert len(fleet.journal(label="once", what="start")) == 1
    assert (await client.start("agent", text, request_id=request_id)).status == "completed"
    error = await refusal(client.run("agent", "something else", request_id=request_id))
    assert error.status == "ALREADY_EXISTS"


async def test_a_request_id_is_safe_when_continuing_a_session(client):
    session_id = (await client.run("agent", "one")).session_id
    options = {"session_id": session_id, "request_id": uuid.uuid4().hex}
    runs = await asyncio.gather(*(client.run("agent", "two", **options) for _ in range(3)))
    await client.run("agent", "three", session_id=session_id)
    runs.append(await client.run("agent", "two", **options))
    assert {run.output for run in runs} == {"You said: two"}
    assert len((await client.get_session(session_id)).runs) == 3


@pytest.mark.parametrize("tools", [None, [], ["read", "echo"]])
async def test_the_log_tells_all_tools_from_none_and_from_some(client, tools):
    run = await client.run("agent", "Hi.", tools=tools)
    started = (await client.events(run.session_id))[0].run_started
    assert (list(started.tools.names) if started.HasField("tools") else None) == tools


async def test_a_plain_request_has_the_digest_that_earlier_releases_stored(fleet, client):
    run = await client.run("agent", "Hi.", user="u")
    (row,) = await fleet.sql("SELECT digest FROM start_requests WHERE run_id = $1", run.id)
    assert row["digest"] == hashlib.sha256(b"agent\0\0u\0Hi.").digest()[:16]


async def test_a_session_keeps_its_agent_and_user(fleet, client):
    run = await start_step(fleet, client, call("read", label="a", until="busy"), user="u1")
    for agent, user, status in [
        ("agent", "u2", "PERMISSION_DENIED"),
        ("brief", "u1", "INVALID_ARGUMENT"),
    ]:
        error = await refusal(client.start(agent, "hi", session_id=run.session_id, user=user))
        assert error.status == status
    (fleet.folder / "busy").touch()
    assert results(await client.wait(run.session_id)) == ["a"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ({"agent": "agnet"}, "NOT_FOUND", "No agent is named 'agnet' (published: agent, "),
        ({"input": " "}, "INVALID_ARGUMENT", "input is empty"),
        ({"input": "\ud800"}, "INVALID_ARGUMENT", "lone surrogate"),
        ({"input": "x" * 17 * 2**20}, "RESOURCE_EXHAUSTED", "limit is 16 MiB"),
        ({"user": "a\0b"}, "INVALID_ARGUMENT", "`user`"),
        ({"context": {"a": json.loads("[" * 200 + "]" * 200)}}, "INVALID_ARGUMENT", "200 deep"),
        ({"context": {"a": object()}}, "INVALID_ARGUMENT", "no JSON form"),
        ({"memory": {"a": float("nan")}}, "INVALID_ARGUMENT", "'a' in `memory` has no JSON form"),
        ({"memory": {1: 1}}, "INVALID_ARGUMENT", "key of `memory` must be a string"),
        ({"memory": {"a": "x" * 2**20}}, "INVALID_ARGUMENT", "past 1 MiB"),
        ({"tools": "read"}, "INVALID_ARGUMENT", "must be a list"),
        ({"session_id": "nonsense"}, "NOT_FOUND", "No session"),
        ({"session_id": str(uuid.UUID(int=1))}, "NOT_FOUND", "No session"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_bad_start_is_refused_with_its_cause(client, arguments, status, words):
    error = await refusal(client.start(**{"agent": "agent", "input": "hi"} | arguments))
    assert (error.status, words in error.message) == (status, True)


@pytest.mark.parametrize("metadata", [(), (("authorization", "Bearer wrong"),)])
async def test_every_method_needs_the_key(fleet, metadata):
    async with grpc.aio.insecure_channel(fleet.coordinators[0].address) as channel:
        for method in SERVICE.methods:
            stream = channel.unary_stream(f"/{SERVICE.full_name}/{method.name}")
            assert await stream(b"", metadata=metadata).code() == grpc.StatusCode.UNAUTHENTICATED


async def test_sessions_are_listed_newest_first_a_page_at_a_time(client):
    made = [(await client.run("bystander", f"hello {n}")).session_id for n in range(5)]
    listed = [each async for each in client.list_sessions(agent="bystander", page_size=2)]
    assert [each.id for each in listed[:5]] == made[::-1]
    assert {each.agent for each in listed} == {"bystander"}
    assert not [each async for each in client.list_sessions(agent="bystander", status="failed")]
    request = coordinator_pb2.ListSessionsRequest(page_token="'; --")
    error = await refusal(client._connection.call("ListSessions", request))
    assert error.status == "INVALID_ARGUMENT"


async def test_failed_calls_are_listed_a_page_at_a_time(client):
    runs = [await run_step(client, call("nope"), call("recall"), call("nope")) for _ in range(2)]
    listed = [each async for each in client.list_failed_calls(error="unknown_tool", page_size=3)]
    expected = [(run.session_id, number) for run in runs[::-1] for number in (3, 1)]
    assert [(each.session_id, each.number) for each in listed[:4]] == expected


async def test_context_values_are_never_stored_in_the_clear_or_shown_to_the_model(fleet, client):
    run = await start_step(
        fleet, client, call("read", label="a", until="sealed"), context={"token": "s3cret-value"}
    )
    query = "SELECT context FROM sessions WHERE id = $1"
    sealed = (await fleet.sql(query, run.session_id))[0]["context"]
    assert sealed and b"s3cret" not in sealed
    (fleet.folder / "sealed").touch()
    await client.wait(run.session_id)
    assert (await fleet.sql(query, run.session_id))[0]["context"] is None
    events = await client.events(run.session_id)
    assert list(events[0].run_started.context_names) == ["token"]
    stored = [each.SerializeToString() for each in events] + fleet.model.requests[run.session_id]
    assert b"s3cret" not in b"".join(stored)


async def test_health_checks_need_no_key(fleet):
    async with grpc.aio.insecure_channel(fleet.coordinators[0].address) as channel:
        for service in ("", SERVICE.full_name):
            request = health_pb2.HealthCheckRequest(service=service)
            response = await health_pb2_grpc.HealthStub(channel).Check(request)
            assert response.status == response.SERVING


async def test_grpcurl_starts_and_streams_a_run_with_only_reflection_and_a_key(fleet):
    async def grpcurl(method, request):
        process = await asyncio.create_subprocess_exec(
            install("grpcurl 1.*") / "grpcurl",
            *("-plaintext", "-H", f"authorization: Bearer {KEY}", "-d", json.dumps(request)),
            *(fleet.coordinators[0].address, f"{SERVICE.full_name}/{method}"),
            stdout=asyncio.subprocess.PIPE,
        )
        out, _ = await process.communicate()
        assert process.returncode == 0
        return out.decode()

    started = json.loads(await grpcurl("StartRun", {"agent": "agent", "input": "hello"}))
    stream = await grpcurl("WatchSession", {"session_id": started["session_id"]})
    assert '"text": "You said: hello"' in stream and "RUN_STATUS_COMPLETED" in stream
