"""Input that is sent while a run is under way."""

import asyncio
import json

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import kinds, refusal, run_step, start_step


def last_request(fleet, run):
    messages = json.loads(fleet.model.requests[run.session_id][-1])["messages"]
    return [(message["role"], message["content"]) for message in messages[2:]]


async def test_input_waits_for_the_next_step_and_joins_once(fleet, client, other_client):
    run = await start_step(fleet, client, call("read", label="a", until="queued"))
    more = {"session_id": run.session_id, "request_id": f"more {run.id}"}
    assert (await other_client.start("agent", "Also B.", **more)).id == run.id
    assert (await client.start("agent", "Also B.", **more)).id == run.id
    (fleet.folder / "queued").touch()
    assert (await client.wait(run.session_id)).status == "completed"
    assert last_request(fleet, run) == [("assistant", None), ("tool", "a"), ("user", "Also B.")]
    assert (await client.start("agent", "Also B.", **more)).id == run.id
    assert kinds(await client.events(run.session_id)).count("input_queued") == 1
    assert not (await client.replay(run.session_id)).divergence


async def test_a_run_does_not_complete_with_input_unanswered(fleet, client):
    run = await client.start("agent", script(text="First.", until="unanswered"))
    await until(lambda: fleet.model.requests[run.session_id])
    await client.start("agent", "And?", session_id=run.session_id)
    fleet.model.gates["unanswered"].set()
    assert (await client.wait(run.session_id)).output == "You said: And?"
    assert last_request(fleet, run) == [("assistant", "First."), ("user", "And?")]


async def test_an_interruption_drops_the_reply_that_is_being_written(fleet, client):
    run = await client.start(
        "agent", script({"calls": [call("write", label="a")], "until": "never"})
    )
    await until(lambda: fleet.model.requests[run.session_id])
    done = await client.run(
        "agent", script(text="Fine."), session_id=run.session_id, interrupt=True
    )
    assert (done.id, done.output, done.calls) == (run.id, "Fine.", [])


async def test_an_interruption_stops_reads_and_lets_a_started_write_finish(fleet, client):
    run = await start_step(
        fleet,
        client,
        call("keyed_write", label="w", on="interrupted", until="interrupted"),
        call("keyed_read", label="r", on="other", seconds=20),
        call("write", label="later"),
        started=2,
    )
    await client.start("agent", "Stop.", session_id=run.session_id, interrupt=True)
    (fleet.folder / "interrupted").touch()
    done = await client.wait(run.session_id)
    assert [each.result or each.error for each in done.calls] == ["w", "cancelled", "cancelled"]
    assert last_request(fleet, run)[-1] == ("user", "Stop.")


async def test_only_an_interruption_withdraws_a_pending_call(fleet, client):
    run = await run_step(client, call("guarded_write", label="a"))
    assert (await client.run("agent", "Hello?", session_id=run.session_id)).pending
    done = await client.run("agent", "Never mind.", session_id=run.session_id, interrupt=True)
    assert (done.status, done.calls[0].error) == ("completed", "cancelled")
    assert last_request(fleet, run)[-2:] == [("user", "Hello?"), ("user", "Never mind.")]
    assert "withdrawn" in (await refusal(client.approve(run.pending[0], by="ops"))).message
    assert not fleet.journal(session=run.session_id)


async def test_joining_input_brings_its_context(fleet, client):
    run = await client.start(
        "agent", script(text="First.", until="context"), user="ann", context={"old": "1"}
    )
    same = {"session_id": run.session_id}
    again = script([call("describe_shared")])
    done = await client.run("agent", again, context={"new": "22"}, interrupt=True, **same)
    assert json.loads(done.calls[0].result)["values"] == {"new": 2}
    query = "SELECT context FROM sessions WHERE id = $1"
    assert (await fleet.sql(query, run.session_id))[0]["context"] is None


async def test_input_that_races_with_the_end_of_runs_is_seen_exactly_once(
    fleet, client, other_client
):
    session_id = (await client.run("agent", "First.")).session_id

    async def send(sender, name):
        for number in range(15):
            started = await sender.start("agent", f"{name} {number}", session_id=session_id)
            assert (await sender.get_run(session_id, run_id=started.id)).id == started.id

    await asyncio.gather(send(client, "a"), send(other_client, "b"), send(client, "c"))
    run = await client.wait(session_id)
    said = [text for role, text in last_request(fleet, run) if role == "user"]
    for name in "abc":
        assert [each for each in said if each[0] == name] == [f"{name} {n}" for n in range(15)]
    assert not (await client.replay(session_id)).divergence


async def test_a_long_session_goes_on_through_either_coordinator_in_turn(client, other_client):
    inputs = ["word " * 10_000, "b", "c", "d"]
    session_id = None
    for through, text in zip([client, other_client] * 2, inputs, strict=True):
        session_id = (await through.run("agent", text, session_id=session_id)).session_id
        seen = [await each.get_run(session_id) for each in (client, other_client)]
        assert [each.output for each in seen] == [f"You said: {text}"] * 2
    assert [run.input for run in (await client.get_session(session_id)).runs] == inputs
    assert not (await client.replay(session_id)).divergence
