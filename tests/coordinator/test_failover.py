import asyncio
import signal

import psutil
import pytest

from tests.rig.fleet import is_alive, until
from tests.rig.model import call, script
from tests.rig.observing import errors, kinds, refusal, results, run_step, start_step
from toolrail.connection import FIRST_CONTACT_SECONDS

pytestmark = pytest.mark.slow


async def collect(events):
    return [event async for event in events if event.number]


async def is_committed(client, run, kind, times=1):
    return kinds(await client.events(run.session_id)).count(kind) >= times


async def test_another_coordinator_finishes_the_run_and_the_stream_goes_on(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2)
    client = fleet.client()
    steps = (
        [call("write", label="before")],
        [
            call("keyed_write", label="write", on="a", until="go"),
            call("keyed_read", label="read", on="b", until="go"),
        ],
        [call("write", label="after")],
    )
    run = await client.start("agent", script(*steps), context={"token": "x"})
    watched = asyncio.ensure_future(collect(client.watch(run.session_id)))
    await until(lambda: len(fleet.journal(what="start")) == 3)
    await until(lambda: is_committed(client, run, "attempt_sent", 3))

    fleet.coordinators[0].signal(signal.SIGKILL)
    (fleet.folder / "go").touch()
    assert results(await client.wait(run.session_id)) == ["before", "write", "read", "after"]
    assert await watched == await client.events(run.session_id)
    assert len(fleet.journal(what="start")) == 4
    assert not (await client.replay(run.session_id)).divergence


async def test_results_that_came_while_no_coordinator_was_up_are_kept(own_fleet):
    fleet = own_fleet
    await fleet.start()
    client, dead = fleet.client(), fleet.coordinators[0]
    steps = [call("write", label="a", until="go")], [call("describe_shared")]
    run = await client.start("agent", script(*steps), context={"token": "s3cret"})
    await until(lambda: fleet.journal(what="start"))
    dead.signal(signal.SIGKILL)
    (fleet.folder / "go").touch()
    await until(lambda: fleet.journal(what="end"))
    await fleet.redis_command("FLUSHALL")

    await fleet.coordinator(port=dead.address.rpartition(":")[2])
    written, described = results(await client.wait(run.session_id))
    assert written == "a" and '"values":{"token":6}' in described
    assert len(fleet.journal(what="start")) == 1


async def test_a_paused_owner_that_wakes_up_commits_nothing_and_starts_no_write(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2)
    former, client = fleet.coordinators[0], fleet.client()
    asking = [
        await client.start("agent", script({"calls": [call(tool, label=tool)], "until": "paused"}))
        for tool in ("write", "read")
    ]
    running = await start_step(fleet, client, call("write", label="running", until="go"))
    former.signal(signal.SIGSTOP)
    await until(lambda: psutil.Process(former.pid).status() == psutil.STATUS_STOPPED)
    fleet.model.gates["paused"].set()  # so that it wakes up to replies with calls in them

    assert [results(await client.wait(run.session_id)) for run in asking] == [["write"], ["read"]]
    logs = [await client.events(run.session_id) for run in asking]
    former.signal(signal.SIGCONT)
    woken = fleet.client(former)
    assert results(await run_step(woken, call("write", label="new", seconds=1))) == ["new"]
    assert [await woken.events(run.session_id) for run in asking] == logs

    (fleet.folder / "go").touch()
    assert results(await woken.wait(running.session_id)) == ["running"]
    started = sorted(each["label"] for each in fleet.journal(what="start"))
    assert started == ["new", "read", "running", "write"]


async def test_a_killed_workers_reads_are_retried_and_its_writes_are_unknown(own_fleet):
    fleet = own_fleet
    await fleet.start()
    client, dead = fleet.client(), fleet.workers[0]
    runs = [
        await start_step(fleet, client, call(tool, label=tool, until="go"))
        for tool in ("read", "sync_read", "write")
    ]
    spawning = await start_step(fleet, client, call("sync_hang", how="subprocess"))
    await until(lambda: len(fleet.journal(what="spawned")) == 2)
    await until(lambda: is_committed(client, spawning, "attempt_sent"))
    descendants = dead.tree()
    dead.signal(signal.SIGKILL)
    await until(lambda: not any(map(is_alive, descendants)))
    await client.cancel(spawning)

    (fleet.folder / "go").touch()
    await fleet.worker()
    ended = [await client.wait(run.session_id) for run in runs]
    assert [errors(run) for run in ended] == [[None], [None], ["outcome_unknown"]]
    assert len(fleet.journal(label="write")) == 1


async def test_a_paused_workers_write_keeps_its_key_and_its_late_result_is_logged(own_fleet):
    fleet = own_fleet
    await fleet.start()
    client, paused = fleet.client(), fleet.workers[0]
    first = await start_step(fleet, client, call("keyed_write", label="a", on="k", until="go"))
    doomed = await start_step(fleet, client, call("short_write", label="x", on="x", seconds=9))
    paused.signal(signal.SIGSTOP)
    await until(lambda: not is_alive(fleet.journal(session=doomed.session_id)[0]["pid"]), 3)

    await fleet.worker()
    second = await client.start("agent", script([call("keyed_write", label="b", on="k")]))
    assert errors(await client.wait(first.session_id)) == ["outcome_unknown"]
    assert not fleet.journal(label="b")

    (fleet.folder / "go").touch()
    await until(lambda: fleet.journal(label="a", what="end"))
    paused.signal(signal.SIGCONT)
    assert results(await client.wait(second.session_id)) == ["b"]
    await until(lambda: is_committed(client, first, "outcome_arrived_late"))
    (late,) = (await client.get_run(first.session_id)).calls
    assert (late.error, late.proto.late_outcomes[0].result) == ("outcome_unknown", "a")


async def test_a_draining_coordinator_finishes_runs_or_hands_them_over(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2, drain_seconds=2)
    leaving, client = fleet.coordinators[0], fleet.client()
    quick = await start_step(fleet, client, call("write", label="quick", until="soon"))
    slow = await start_step(fleet, client, call("write", label="slow", until="later"))
    only_leaving = fleet.client(leaving, patience=0)
    leaving.signal(signal.SIGTERM)

    async def refuses_starts():
        return "shutting down" in (await refusal(only_leaving.start("nobody", "hi"))).message

    await until(refuses_starts)
    (fleet.folder / "soon").touch()
    assert results(await only_leaving.wait(quick.session_id)) == ["quick"]
    assert (await client.run("agent", "hi")).output == "You said: hi"
    assert await leaving.exit_status() == 0
    (fleet.folder / "later").touch()
    assert results(await client.wait(slow.session_id)) == ["slow"]
    assert len(fleet.journal(what="start")) == 2


async def test_a_draining_worker_finishes_what_it_can_and_takes_no_more(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2, drain_seconds=3)
    one, other = map(fleet.client, fleet.coordinators)
    leaving = fleet.workers[0]
    quick = await start_step(fleet, one, call("write", label="quick", until="soon"))
    slow_read = await start_step(fleet, other, call("read", label="read", until="later"))
    slow_write = await start_step(fleet, other, call("write", label="write", until="later"))
    staying = await fleet.worker()
    descendants = leaving.tree()
    leaving.signal(signal.SIGTERM)
    await until(lambda: fleet.sql("SELECT FROM workers HAVING count(*) = 1"))

    (fleet.folder / "soon").touch()
    assert results(await one.wait(quick.session_id)) == ["quick"]
    later = [await run_step(through, call("write", label="new")) for through in (one, other) * 2]
    assert [results(run) for run in later] == [["new"]] * 4
    assert f"-{staying.pid}-" in later[-1].calls[0].proto.attempts[0].worker

    assert await leaving.exit_status() == 0
    assert not any(map(is_alive, descendants))
    (fleet.folder / "later").touch()
    assert results(await other.wait(slow_read.session_id)) == ["read"]
    assert errors(await other.wait(slow_write.session_id)) == ["outcome_unknown"]


async def test_a_run_that_was_accepted_is_not_started_again_if_postgres_forgets_it(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2)
    text = script([call("write", label="once", until="killed")])
    client = fleet.client()
    await client.get_own_key()  # from now on, the request that starts a run also waits for it
    running = asyncio.create_task(client.run("agent", text))
    await until(lambda: fleet.journal(what="start"))

    await fleet.sql("DELETE FROM start_requests")
    fleet.coordinators[0].signal(signal.SIGKILL)
    (fleet.folder / "killed").touch()
    assert results(await running) == ["once"]
    assert len(fleet.journal(what="start")) == len(await fleet.sql("SELECT FROM sessions")) == 1


async def test_a_first_batch_is_awaited_through_a_restart_and_is_not_sent_again(own_fleet):
    fleet = own_fleet
    await fleet.start()
    made = {"type": "tool_use", "id": "a", "name": "pay", "input": {"amount": 500}}
    executing = asyncio.create_task(fleet.client().execute(made, tools=["*"], wait_for_people=True))
    query = "SELECT CAST(id AS text) FROM sessions WHERE status = 'waiting'"
    ((session_id,),) = await until(lambda: fleet.sql(query))

    await fleet.sql("DELETE FROM start_requests")
    (dead := fleet.coordinators[0]).signal(signal.SIGKILL)
    await asyncio.wait([executing], timeout=FIRST_CONTACT_SECONDS + 1)
    await fleet.coordinator(port=dead.address.rpartition(":")[2])
    person = fleet.client()
    await person.approve(*(await person.get_run(session_id)).pending, by="boss")
    batch = await asyncio.wait_for(executing, 20)
    assert (batch.session_id, batch.results[0]["content"]) == (session_id, "paid 500")
    assert len(await fleet.sql("SELECT FROM sessions")) == 1


async def test_a_client_is_patient_while_its_very_first_run_is_under_way(own_fleet):
    fleet = own_fleet
    await fleet.start()
    client = fleet.client()
    first = asyncio.create_task(client.run("agent", script([call("read", label="a", until="go")])))
    await until(lambda: fleet.journal(what="start"))

    fleet.stop_postgres()
    second = asyncio.create_task(client.run("agent", "hello"))
    await asyncio.wait([second], timeout=FIRST_CONTACT_SECONDS + 1)
    fleet.start_postgres()
    (fleet.folder / "go").touch()
    assert [run.status for run in await asyncio.gather(first, second)] == ["completed"] * 2
