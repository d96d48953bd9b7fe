import asyncio
import signal

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import results, run_step, start_step

pytestmark = pytest.mark.slow


async def queued(fleet):
    keys = await fleet.redis_command("KEYS", "toolrail.default.*")
    return sum([await fleet.redis_command("LLEN", key) for key in keys])


async def test_runs_ride_out_restarts_of_redis_and_postgres(own_fleet):
    fleet = own_fleet
    await fleet.start()
    client = fleet.client()
    for name, stop, start in [
        ("redis", fleet.stop_redis, fleet.start_redis),
        ("postgres", fleet.stop_postgres, fleet.start_postgres),
    ]:
        gate = f"{name} has stopped"  # not the bare name, which is that of Postgres's folder
        steps = [call("write", label=name, until=gate)], [call("keyed_write", label=f"{name} 2")]
        run = await client.start("agent", script(*steps, [call("read", label="last")]))
        await until(lambda name=name: fleet.journal(label=name))
        stop()
        (fleet.folder / gate).touch()
        await until(lambda name=name: fleet.journal(label=name, what="end"))
        during = asyncio.ensure_future(run_step(client, call("write", label=f"{name} 3")))
        await until(lambda name=name: name in fleet.coordinators[0].log.lower())
        start()
        assert results(await client.wait(run.session_id)) == [name, f"{name} 2", "last"]
        assert results(await during) == [f"{name} 3"]
    assert len(fleet.journal(what="start")) == 8


async def test_a_flush_loses_no_call_and_an_old_snapshot_repeats_none(own_fleet):
    fleet = own_fleet
    await fleet.start(processes=1)
    client = fleet.client()
    await start_step(fleet, client, call("write", label="blocker", until="go"))
    await asyncio.sleep(1.5)  # a pop that another of the worker's pools had sent would take one
    runs = [
        await client.start("agent", script([call(tool, label=tool)]))
        for tool in ("write", "sync_read")
    ]

    async def both_are_queued():
        return await queued(fleet) == 2

    await until(both_are_queued)
    await fleet.redis_command("SAVE")
    await fleet.redis_command("FLUSHDB")
    (fleet.folder / "go").touch()
    assert [results(await client.wait(run.session_id)) for run in runs] == [
        ["write"],
        ["sync_read"],
    ]

    fleet.stop_redis()
    fleet.start_redis()
    assert await both_are_queued()
    for tool in ("write", "sync_read"):  # each waits behind the restored message
        assert results(await run_step(client, call(tool, label="last"))) == ["last"]
    started = [each["label"] for each in fleet.journal(what="start")]
    assert sorted(started) == ["blocker", "last", "last", "sync_read", "write"]


async def test_a_write_whose_worker_dies_before_its_go_ahead_is_committed_still_runs(own_fleet):
    fleet = own_fleet
    await fleet.start()
    client, first = fleet.client(), fleet.workers[0]
    await fleet.sql("""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''full''; END'""")
    await fleet.sql("""
        CREATE TRIGGER refuse BEFORE INSERT ON events FOR EACH ROW
        WHEN (NEW.kind = 'attempt_granted') EXECUTE FUNCTION refuse()""")
    run = await client.start("agent", script([call("write", label="a")]))
    await fleet.coordinators[0].says("Cannot commit")
    first.signal(signal.SIGKILL)
    await until(lambda: queued(fleet))
    assert not fleet.journal()

    await fleet.sql("DROP TRIGGER refuse ON events")
    await fleet.worker()
    assert results(await client.wait(run.session_id)) == ["a"]
    assert len(fleet.journal(what="start")) == 1
