import asyncio
import signal
import time
from types import SimpleNamespace

import pytest

from tests.rig import app
from tests.rig.fleet import until
from tests.rig.jobs import JOBS
from tests.rig.model import call, script
from tests.rig.observing import errors, kinds, results, run_step, start_step
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.dispatch.permits import Permit

EVERY_WAY = ["shared_job", "isolated_job", "sync_job", "forgetful_job", "threaded_job"]


def jobs(fleet, run, what):
    return [each["job"] for each in fleet.journal(session=run.session_id, what=what)]


def start_job(fleet, client, made, agent="foreman", **options):
    return start_step(fleet, client, made, agent=agent, **options)


@pytest.mark.parametrize("tool", ["count_shared", "count_isolated"])
@pytest.mark.parametrize("in_thread", [False, True])
async def test_watchers_anywhere_get_the_latest_progress_while_the_call_runs(
    fleet, client, other_client, tool, in_thread
):
    gate = f"{tool}-{in_thread}"
    run = await client.start(
        "foreman", script([call(tool, times=5000, until=gate, in_thread=in_thread)])
    )

    async def watch(watcher):
        fractions = []
        async for event in watcher.watch(run.session_id):
            if event.HasField("call_progress"):
                assert (event.number, event.call_progress.call) == (0, 1)
                fractions.append(event.call_progress.fraction)
                if event.call_progress.message == "row 5000":
                    break
        return fractions

    for fractions in await asyncio.gather(watch(client), watch(other_client)):
        assert fractions == sorted(set(fractions)) and len(fractions) < 100
    (fleet.folder / gate).touch()
    assert results(await client.wait(run.session_id)) == ["counted"]
    assert "call_progress" not in kinds(await client.events(run.session_id))


async def test_a_sub_agents_progress_is_that_of_its_parents_call(fleet, client, other_client):
    task = script([call("count_shared", times=3, until="counted-below")])
    run = await client.start("manager", script([call("weigh"), call("foreman", task=task)]))
    for watcher in (client, other_client):
        async for event in watcher.watch(run.session_id):
            if event.call_progress.message == "row 3":
                break
        assert (event.call_progress.call, event.call_progress.fraction) == (2, 1)
    (fleet.folder / "counted-below").touch()
    assert (await client.wait(run.session_id)).status == "completed"


async def test_progress_reported_just_before_the_result_is_not_lost(fleet, client, other_client):
    run = await client.start("foreman", script([call("count_isolated", times=3)]))
    events = [each async for each in other_client.watch(run.session_id)]
    last = events[kinds(events).index("call_ended") - 1].call_progress
    assert (last.message, last.fraction) == ("row 3", 1)
    status, out, _ = await fleet.toolrail("sessions", "watch", run.session_id)
    assert status == 0 and "… 1 count_isolated 100% row 3" in out


@pytest.mark.parametrize("tool", EVERY_WAY)
async def test_no_tool_gets_past_a_checkpoint_uncommitted_and_a_cancel_stops_its_job(
    fleet, client, other_client, tool
):
    run = await start_job(fleet, client, call(tool, until="never"))
    (job,) = jobs(fleet, run, "submit")
    assert (await other_client.get_call(run.session_id, 1)).checkpoint == {"job": job}

    run = await other_client.cancel(run)
    assert (run.status, run.calls[0].error) == ("cancelled", "cancelled")
    assert jobs(fleet, run, "stop") == [job]
    ending = ["call_given_up", "hook_sent", "hook_ended", "call_ended", "run_ended"]
    assert kinds(await client.events(run.session_id))[-5:] == ending
    assert not (await client.replay(run.session_id)).divergence


async def test_a_retry_attaches_to_the_job_and_only_the_last_crash_stops_it(fleet, client):
    run = await run_step(client, call("sync_job", crashes=2), agent="foreman")
    (job,) = results(run)
    assert (jobs(fleet, run, "start"), jobs(fleet, run, "stop")) == ([job] * 3, [])

    run = await run_step(client, call("sync_job", crashes=3), agent="foreman")
    assert errors(run) == ["crashed"]
    assert jobs(fleet, run, "stop") == jobs(fleet, run, "submit")

    fork = await client.fork(run.session_id, at=1)
    assert (await client.wait(fork.session_id)).status == "completed"
    assert not fleet.journal(session=fork.session_id) and len(jobs(fleet, run, "stop")) == 1


async def test_a_timeout_runs_the_hook_which_has_a_timeout_of_its_own(fleet, client):
    made, context = call("short_job", until="never"), {"hook_waits_for": "never"}
    run = await run_step(client, made, agent="foreman", context=context)
    (ended,) = run.calls
    assert ended.error == "timeout" and "could not be stopped" in ended.message
    assert [each.ending for each in ended.proto.hooks] == [pb.ENDING_TIMED_OUT]
    assert ended.proto.attempts[0].progress.message == "waiting"
    assert jobs(fleet, run, "stopping") == jobs(fleet, run, "submit")


async def test_a_run_that_is_out_of_time_stops_the_job_and_says_why(fleet, client):
    run = await run_step(client, call("shared_job", until="never"), agent="impatient")
    assert run.status == "stopped" and "max_seconds is 1" in run.calls[0].message
    assert jobs(fleet, run, "stop") == jobs(fleet, run, "submit") != []
    assert (
        "'impatient' has max_seconds=1, no more than the timeout of shared_job"
        in fleet.workers[0].log
    )


async def test_a_write_keeps_its_key_until_its_hook_ends_and_stays_in_doubt(fleet, client):
    made, context = call("one_off_job", until="never", on="k"), {"hook_waits_for": "k-stopped"}
    first = await start_job(fleet, client, made, context=context)
    second = await client.start("foreman", script([call("one_off_job", on="k")]))
    await until(lambda: fleet.sql("SELECT FROM locks WHERE held_until IS NULL"))
    cancelling = asyncio.ensure_future(client.cancel(first))
    await until(lambda: jobs(fleet, first, "stopping"))
    assert "attempt_sent" not in kinds(await client.events(second.session_id))

    (fleet.folder / "k-stopped").touch()
    assert (await cancelling).calls[0].error == "outcome_unknown"
    assert results(await client.wait(second.session_id)) == jobs(fleet, second, "submit")


async def test_a_key_is_kept_between_the_tries_of_a_hook(fleet, client):
    made, context = call("one_off_job", until="never", on="h"), {"hook_fails": True}
    first = await start_job(fleet, client, made, context=context)
    second = await client.start("foreman", script([call("one_off_job", on="h")]))
    await until(lambda: fleet.sql("SELECT FROM locks WHERE held_until IS NULL"))
    await client.cancel(first)
    await client.wait(second.session_id)
    whats = [
        e["what"] for e in fleet.journal() if e["session"] in (first.session_id, second.session_id)
    ]
    assert whats[2:] == ["stopping"] * 3 + ["submit", "start"]


async def test_a_key_is_held_for_the_whole_timeout_only_from_the_go_ahead():
    """Else a crash before the attempt is logged would leave it locked for an hour."""
    spans = []

    async def take(tenant, token, keys, seconds, **_):
        spans.append(seconds)
        return time.monotonic()

    hour_long = next(each.spec for each in JOBS if each.name == "one_off_job")
    for tool, wanted in [(hour_long, [56, 3606]), (app.keyed_write.spec, [36])]:
        made = Call(pb.Call(keys=["k"]), tool)
        permit = Permit(SimpleNamespace(take=take), None, "tenant", made, b"token")
        await permit.take()
        await permit.take(again=True)
        assert (spans[0], spans[-1]) == (wanted[0], wanted[-1])
        spans.clear()


async def test_long_calls_outlive_every_short_clock_and_every_process(own_fleet):
    """The wait for a worker is cut to 3 s. The key of a lost write would last an hour."""
    fleet = own_fleet
    await fleet.start(coordinators=2, worker_wait_seconds=3)
    owner, survivor = fleet.coordinators
    client, (killed,) = fleet.client(), fleet.workers
    large = {"padding": "x" * 300_000}  # so that the attempts are staged
    read = await start_job(fleet, client, call("shared_job", until="done"), context=large)
    write = await start_job(fleet, client, call("keyed_job", until="done", on="a"), context=large)
    slow_hook = {"hook_waits_for": "done"}
    doomed = await start_job(fleet, client, call("one_off_job", until="never"), context=slow_hook)
    await client.cancel((await client.get_run(doomed.session_id)).calls[0])
    await until(lambda: jobs(fleet, doomed, "stopping"))

    await fleet.sql("DELETE FROM staged")  # as its sweep does after 10 minutes
    await fleet.redis_command("FLUSHALL")  # as if every key had expired
    owner.signal(signal.SIGKILL)
    await asyncio.gather(fleet.worker(), survivor.says("Taking over"))

    async for event in client.watch(read.session_id):
        if event.HasField("call_progress"):  # which only a new owner that hears the worker has
            break
    assert [len(jobs(fleet, each, "start")) for each in (read, write)] == [1, 1]

    killed.signal(signal.SIGKILL, whole_tree=True)
    await until(lambda: all(len(jobs(fleet, each, "start")) == 2 for each in (read, write)))
    (fleet.folder / "done").touch()
    for run in (read, write):
        assert results(await client.wait(run.session_id)) == jobs(fleet, run, "submit")
        assert not jobs(fleet, run, "stopping")
    assert errors(await client.wait(doomed.session_id)) == ["outcome_unknown"]
    assert jobs(fleet, doomed, "stop") == jobs(fleet, doomed, "submit")
