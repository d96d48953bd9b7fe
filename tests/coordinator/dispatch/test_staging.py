"""Large attempts and outcomes go through Postgres, and every promise holds if that goes wrong."""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager
from unittest import mock

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import errors, start_step
from toolrail.transport import BEAT_SECONDS
from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import transport_pb2 as wire
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.dispatch.dispatcher import Dispatcher
from toolrail_coordinator.dispatch.flight import Flight
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.staging import NotStagedError, Staging

LARGE = {"memory": {"m": "m" * 900_000}, "context": {"token": "s3cret" * 150_000}}
"""Options that make each attempt of a run two chunks long."""

NO_WRITES = (
    "ALTER TABLE staged ADD CONSTRAINT shut CHECK (false) NOT VALID",
    "ALTER TABLE staged DROP CONSTRAINT shut",
)
NO_READS = (
    "ALTER TABLE staged RENAME chunk TO hidden",
    "ALTER TABLE staged RENAME hidden TO chunk",
)


@asynccontextmanager
async def fault(fleet, statements):
    await fleet.sql(statements[0])
    try:
        yield
    finally:
        await fleet.sql(statements[1])


@pytest.fixture(scope="module", autouse=True)
async def swept(fleet):
    """What other files left in staging would stay for 10 minutes."""
    await fleet.sql("DELETE FROM staged")


@pytest.fixture
async def staging(fleet):
    database = Database(fleet.postgres.url)
    yield Staging(database)
    await database.close()


async def start(client, *calls, agent="bulky", **options):
    return await client.start(agent, script(list(calls), text="Done."), **options)


async def until_held_up(fleet, client, *calls, **options):
    """Start a run, and return once the worker has failed to move a large value of each call."""

    def complaints():
        return fleet.workers[0].log.count("is held up")

    before, run = complaints(), await start(client, *calls, **options)
    await until(lambda: complaints() == before + len(calls))
    return run


async def assert_written_once(fleet, client, run, label):
    (written, *_) = (await client.wait(run.session_id)).calls
    assert (written.error, written.result == label * 2**20) == (None, True)
    assert len(fleet.journal(session=run.session_id, what="start")) == 1
    return written


async def is_empty(fleet):
    return not await fleet.sql("SELECT FROM staged WHERE tenant = 'default'")


async def test_redis_sees_no_large_value_and_staging_keeps_none(fleet, other_client):
    before = await fleet.redis_bytes_received()
    calls = [
        call("repeat", text="é", times=5 * 10**6),
        call("describe_isolated"),
        call("append", key="k", value=1),
        call("recall"),
    ]
    options = LARGE | {"memory": {"k": ["m" * 900_000]}}
    run = await other_client.run("agent", script(calls, text="Done."), **options)
    assert await fleet.redis_bytes_received() - before < 300_000

    repeated, described, _, recalled = (each.result for each in run.calls)
    assert repeated == "é" * 5 * 10**6
    assert json.loads(described)["values"] == {"token": 900_000}
    assert json.loads(recalled) == {"k": ["m" * 900_000, 1]}
    await until(lambda: is_empty(fleet))
    query = "SELECT kind FROM events WHERE session_id = $1 AND length(body) > 5e6"
    assert [row["kind"] for row in await fleet.sql(query, run.session_id)] == ["call_ended"]


async def test_staged_context_values_are_encrypted(fleet, client):
    run = await start_step(fleet, client, call("read", label="a", until="staged"), **LARGE)
    stored = b"".join(row["chunk"] for row in await fleet.sql("SELECT chunk FROM staged"))
    (fleet.folder / "staged").touch()
    assert len(stored) > 1_800_000 and b"s3cret" not in stored
    assert errors(await client.wait(run.session_id)) == [None]


async def test_a_payload_is_read_only_with_its_tenant_token_and_ticket(staging):
    async def read(*address):
        return [chunk async for chunk in staging.read(*address)]

    ticket = await staging.add("a", b"token", await staging.add("a", b"token", b"", b"1"), b"2")
    assert await read("a", b"token", ticket) == [b"1", b"2"]
    for address in [
        ("b", b"token", ticket),
        ("a", b"other", ticket),
        ("a", b"token", os.urandom(32) + ticket[32:]),
        ("a", b"token", b""),
    ]:
        with pytest.raises(NotStagedError):
            await read(*address)


async def test_what_nobody_discards_is_swept_by_age(fleet, staging):
    async def left():
        return [row[0] for row in await fleet.sql("SELECT token FROM staged WHERE tenant = 'c'")]

    async def is_swept():
        return await left() == [b"new"]

    await staging.add("c", b"old", b"", b"1")
    await fleet.sql("UPDATE staged SET staged_at = now() - interval '1 hour' WHERE tenant = 'c'")
    await staging.add("c", b"new", b"", b"1")
    sweeping = asyncio.ensure_future(staging.sweep_for_ever())
    await until(is_swept)
    sweeping.cancel()


async def test_a_slow_fetch_takes_none_of_the_tools_timeout(fleet, client):
    async with fault(fleet, NO_READS):
        run = await until_held_up(fleet, client, call("bulky_write", label="a"), **LARGE)
        await asyncio.sleep(1)  # the whole of its timeout
    assert len((await assert_written_once(fleet, client, run, "a")).proto.attempts) == 1


async def test_an_attempt_that_staging_has_lost_is_sent_again(fleet, client):
    async with fault(fleet, NO_READS):
        run = await until_held_up(fleet, client, call("bulky_write", label="a"), **LARGE)
        await fleet.sql("DELETE FROM staged WHERE place = 1")
    attempts = (await assert_written_once(fleet, client, run, "a")).proto.attempts
    assert [each.ending for each in attempts] == [pb.ENDING_NOT_STARTED, pb.ENDING_RETURNED]


async def test_an_outcome_that_staging_has_lost_is_staged_again(fleet, client):
    await until(lambda: is_empty(fleet))
    async with fault(fleet, NO_READS):
        run = await start(client, call("bulky_write", label="ab"))
        await until(lambda: fleet.sql("DELETE FROM staged WHERE place = 2 RETURNING 1"))
    assert len((await assert_written_once(fleet, client, run, "ab")).proto.attempts) == 1


async def test_a_cancel_waits_for_no_fetch_and_no_reads_result(fleet, client):
    for statements, made, options in [
        (NO_READS, call("bulky_write", label="a"), LARGE),
        (NO_WRITES, call("repeat", text="a", times=10**6), {}),
    ]:
        async with fault(fleet, statements):
            run = await client.cancel(await until_held_up(fleet, client, made, **options))
        assert [each.error for each in run.calls] == ["cancelled"]
        assert not fleet.journal(session=run.session_id)
    await until(lambda: is_empty(fleet))


async def test_a_writes_result_outlasts_a_cancel_a_restart_and_a_takeover(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2)
    owner, client = fleet.coordinators[0], fleet.client()
    async with fault(fleet, NO_WRITES):
        ended = await until_held_up(fleet, fleet.client(owner), call("bulky_write", label="a"))
        unsent = await start(fleet.client(owner), call("bulky_write", label="b"), **LARGE)
        cancelling = asyncio.ensure_future(client.cancel(ended))
        for kind, run in [("cancel_requested", ended), ("attempt_sent", unsent)]:
            query = "SELECT FROM events WHERE kind = $1 AND session_id = $2"
            await until(lambda q=query, k=kind, r=run: fleet.sql(q, k, r.session_id))
        owner.signal(signal.SIGKILL)
        fleet.stop_postgres()
        fleet.start_postgres()
        await fleet.coordinators[1].says("Taking over")
    assert (await cancelling).status == "cancelled"
    await assert_written_once(fleet, client, ended, "a")
    await assert_written_once(fleet, client, unsent, "b")
    await until(lambda: is_empty(fleet))


def dispatcher_on(staging):
    return Dispatcher(mock.Mock(), "me", mock.Mock(), staging, worker_wait=60)


def report(**news):
    return wire.Report(sender="worker", tenant="d", progress=[wire.Progress(token=b"t", **news)])


async def test_a_worker_that_is_staging_is_given_time_but_not_for_ever(staging):
    dispatcher = dispatcher_on(staging)
    flight = Flight("d", Tool(), wire.Attempt(token=b"t", timeout_seconds=1), is_gated=False)
    dispatcher.send(flight)
    flight.may_have_started, flight.running_beats, beats = True, 100, 0
    while not flight.outcome and beats < 1000:
        dispatcher.receive(report(phase=wire.PHASE_STAGING), mock.Mock())
        dispatcher._beat(flight)
        beats += 1
    assert (flight.outcome.ending, round(beats * BEAT_SECONDS)) == (pb.ENDING_LOST, 62)


async def test_a_call_whose_worker_keeps_reporting_is_not_lost_in_a_day_of_beats(staging):
    dispatcher, day = dispatcher_on(staging), 86_400
    flight = Flight("d", Tool(), wire.Attempt(token=b"t", timeout_seconds=day), is_gated=False)
    dispatcher.send(flight)
    running = report(phase=wire.PHASE_RUNNING)
    for _ in range(int(day / BEAT_SECONDS)):
        dispatcher.receive(running, print)
        flight.silent_beats += 1
        dispatcher._beat(flight)
    assert flight.outcome is None


async def test_a_lost_workers_large_outcome_arrives_whole(staging):
    outcome, on_late = pb.Outcome(result="x" * 2**19), mock.Mock()
    ticket = await staging.add("d", b"t", b"", outcome.SerializeToString())
    late = report(phase=wire.PHASE_ENDED, ticket=ticket, session_id="session", call=1)
    dispatcher_on(staging).receive(late, on_late)
    await until(lambda: on_late.called)
    assert on_late.call_args.args[1].outcome == outcome
