"""Ordering, locks, limits and breakers. The sessions are spread over two coordinators."""

import asyncio
import time
from itertools import cycle, pairwise

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import (
    errors,
    most_at_once,
    refusal,
    results,
    run_step,
    spans,
    start_step,
)


async def on_both(clients, calls):
    return await asyncio.gather(*map(run_step, cycle(clients), calls))


async def test_calls_that_might_conflict_keep_the_models_order(fleet, client):
    run = await start_step(
        fleet,
        client,
        call("keyed_write", label="x1", on="x", seconds=0.3, until="ordered"),
        call("keyed_write", label="y1", on="y", seconds=0.3, until="ordered"),
        call("keyed_read", label="z", on="z", seconds=0.3, until="ordered"),
        call("keyed_write", label="x2", on="x"),
        call("read", label="anything"),
        call("write", label="everything"),
        call("keyed_read", label="last", on="z"),
        started=3,
    )
    (fleet.folder / "ordered").touch()
    at = spans(fleet, await client.wait(run.session_id))
    assert most_at_once([at["x1"], at["y1"], at["z"]]) == 3
    for earlier, later in [
        *pairwise(["x1", "x2", "anything", "everything", "last"]),
        ("y1", "anything"),
    ]:
        assert at[earlier][1] < at[later][0]


async def test_at_most_sixteen_calls_of_a_step_run_at_once(fleet, client):
    calls = [call("read", label=str(n), seconds=0.3, until="sixteen") for n in range(40)]
    run = await start_step(fleet, client, *calls, started=16)
    (fleet.folder / "sixteen").touch()
    run = await client.wait(run.session_id)
    assert results(run) == list(map(str, range(40)))
    assert most_at_once(spans(fleet, run).values()) == 16


async def test_writes_on_one_key_never_overlap(fleet, client, other_client):
    calls = [
        call(tool, label=f"{tool}{n}", on="hot", seconds=0.02)
        for n in range(10)
        for tool in ("keyed_write", "repeatable_write", "short_write")
    ]
    done = spans(fleet, *await on_both([client, other_client], calls))
    assert (len(done), most_at_once(done.values())) == (30, 1)


async def test_a_concurrency_limit_is_shared_and_is_reached(fleet, client, other_client):
    calls = [call("three_at_once", label=str(n), seconds=0.15) for n in range(18)]
    done = spans(fleet, *await on_both([client, other_client], calls))
    assert (len(done), most_at_once(done.values())) == (18, 3)


async def test_a_rate_limit_is_shared(fleet, client, other_client):
    calls, began = [call("twenty_a_second", label=str(n)) for n in range(40)], time.monotonic()
    done = spans(fleet, *await on_both([client, other_client], calls))
    starts = sorted(start for start, _ in done.values())
    assert len(starts) == 40
    # Any start may be late, but none early: each has 50 ms for every one before it.
    assert all(start - began > place * 0.05 - 0.01 for place, start in enumerate(starts))


async def test_a_breaker_opens_for_all_lets_one_call_probe_and_closes(fleet, client, other_client):
    both = [client, other_client]

    async def is_refused(through):
        run = await run_step(through, call("fragile", how="bug"))
        return errors(run) == ["unavailable"] and not fleet.journal(session=run.session_id)

    async def may_probe():
        return await fleet.sql("SELECT FROM breakers WHERE tool = 'fragile' AND open_until < now()")

    for through in both * 3:
        assert errors(await run_step(through, call("fragile", how="business"))) == ["no_such_order"]
    for through in (client, other_client, client):
        assert errors(await run_step(through, call("fragile", how="bug"))) == ["tool_failed"]
    assert await is_refused(client)
    await until(lambda: is_refused(other_client))

    await until(may_probe)
    await until(lambda: start_probe(fleet, client, how="bug"))
    assert await is_refused(client)

    await until(may_probe)
    probe = await until(lambda: start_probe(fleet, client, how="bug", times=0, until="probed"))
    assert await is_refused(client) and await is_refused(other_client)
    (fleet.folder / "probed").touch()
    assert results(await client.wait(probe.session_id)) == ["fine"]
    for through in both:  # each learns within half a second that it has closed
        await until(lambda each=through: start_probe(fleet, each, how="bug", times=0))
    runs = await on_both(both, [call("fragile", how="bug", times=0)] * 4)
    assert [results(run) for run in runs] == [["fine"]] * 4


async def start_probe(fleet, client, **arguments):
    """A run whose call got through the breaker, or None if it was refused."""
    run = await client.start("agent", script([call("fragile", **arguments)]))
    async for event in client.watch(run.session_id):
        if event.HasField("attempt_sent") and "until" in arguments:
            return run
    return run if fleet.journal(session=run.session_id) else None


async def test_one_tools_backlog_does_not_starve_another(own_fleet):
    await own_fleet.start(coordinators=2, processes=2)
    one, other = map(own_fleet.client, own_fleet.coordinators)
    flood = asyncio.ensure_future(
        on_both([one, other], [call("sync_read", label="flood", seconds=0.1)] * 60)
    )
    await until(lambda: own_fleet.journal(label="flood", what="end"))
    for through in (one, other):
        assert results(await run_step(through, call("write", label="prompt"))) == ["prompt"]
    assert len(own_fleet.journal(label="flood", what="start")) < 40
    assert {results(run)[0] for run in await flood} == {"flood"}


async def test_past_capacity_a_start_queues_and_is_then_refused(own_fleet):
    await own_fleet.start(max_runs=2, admission_seconds=1)
    client = own_fleet.client()
    held = [
        await start_step(own_fleet, client, call("read", label="a", until="go"), request_id=str(n))
        for n in range(2)
    ]
    error = await refusal(client.start("agent", "hello"))
    assert error.status == "RESOURCE_EXHAUSTED" and "TOOLRAIL_MAX_RUNS" in error.message
    assert (await client.start("agent", held[0].input, request_id="0")).id == held[0].id

    queued = asyncio.ensure_future(client.run("agent", "hello"))
    (own_fleet.folder / "go").touch()
    assert (await queued).output == "You said: hello"
