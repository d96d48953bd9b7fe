"""Agents as each other's tools."""

import json
import signal
import uuid

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import errors, refusal, requests, results, run_step, shown


def task(*steps, agent="hand", **answer):
    return call(agent, task=script(*steps, **answer))


async def children_of(client, run, count):
    async def started():
        calls = (await client.get_run(run.session_id)).calls
        ids = [each.child_session_id for each in calls if each.child_session_id]
        return ids if len(ids) == count else None

    return await until(started)


async def test_a_child_has_its_own_history_and_returns_only_its_answer(fleet, client):
    child = task([call("describe_shared")], text="The answer.")
    run = await run_step(client, child, agent="boss", user="c-17", context={"token": "abc"})
    assert results(run) == ["The answer."]
    assert run.usage.prompt_tokens == 4 * 11

    session = await client.get_session(run.calls[0].child_session_id)
    seen = json.loads(session.runs[0].calls[0].result)
    assert (session.parent_id, seen["user"], seen["values"]) == (
        run.session_id,
        "c-17",
        {"token": 3},
    )
    assert len(requests(fleet, session.runs[0])[0]["messages"]) == 2
    assert b"calls_here" not in fleet.model.requests[run.session_id][-1]
    error = await refusal(client.start("hand", "Hello.", session_id=session.id))
    assert error.status == "FAILED_PRECONDITION"
    for session_id in (run.session_id, session.id):
        assert not (await client.replay(session_id)).divergence


async def test_approvals_pass_up_through_two_levels(fleet, client, other_client):
    payments = [task([call("pay", amount=amount, account=str(amount))]) for amount in (201, 202)]
    both, user = task(payments, agent="boss", text="Both."), uuid.uuid4().hex
    run = await run_step(client, both, agent="boss", user=user)
    assert (run.status, [each.message for each in run.pending]) == (
        "waiting",
        ["Pay 201.", "Pay 202."],
    )
    query = "SELECT 1 FROM sessions WHERE id = $1 AND owner IS NULL"
    await until(lambda: fleet.sql(query, run.session_id))
    listed = [each.session_id async for each in client.for_user(user).list_pending(agent="boss")]
    assert listed == [each.session_id for each in run.pending]

    await other_client.approve(run.pending[0], by="ops")
    run = await client.wait(run.session_id)
    assert [each.message for each in run.pending] == ["Pay 202."]
    await client.deny(run.pending[0], by="ops")
    assert results(await client.wait(run.session_id)) == ["Both."]


async def test_an_approval_that_expires_below_wakes_the_parent(fleet, client):
    run = await run_step(client, task([call("pay", amount=5000)], text="No."), agent="boss")
    query = "SELECT 1 FROM sessions WHERE id = $1 AND status = 'completed'"
    await until(lambda: fleet.sql(query, run.session_id))
    assert results(await client.get_run(run.session_id)) == ["No."]


async def test_cancelling_a_parent_stops_its_children_and_withdraws_their_approvals(fleet, client):
    slow, asking = call("read", label="a", seconds=20), call("pay", amount=300)
    run = await client.start("boss", script([task([slow]), task([asking])]))
    ids = await children_of(client, run, 2)
    await until(lambda: all(fleet.journal(session=each) for each in ids))
    run = await client.cancel(run)
    assert (run.status, [each.error for each in run.calls]) == ("cancelled", ["cancelled"] * 2)
    assert [(await client.get_run(each)).status for each in ids] == ["cancelled"] * 2


async def test_an_interruption_lets_a_childs_write_finish(fleet, client):
    run = await client.start("boss", script([task([call("write", label="w", until="spared")])]))
    (child,) = await children_of(client, run, 1)
    await until(lambda: fleet.journal(session=child))
    await client.start("boss", "Stop.", session_id=run.session_id, interrupt=True)
    query = "SELECT 1 FROM events WHERE session_id = $1 AND kind = 'cancel_requested'"
    await until(lambda: fleet.sql(query, child))
    (fleet.folder / "spared").touch()
    assert "may have changed things" in (await client.wait(run.session_id)).calls[0].message
    assert (await client.get_run(child)).calls[0].result == "w"


async def test_depth_is_limited(fleet, client):
    deepest = task([task(text="Too deep.")], agent="boss")
    run = await run_step(client, task([deepest], agent="boss"), agent="boss")
    child = await client.get_run(run.calls[0].child_session_id)
    grandchild = await client.get_run(child.calls[0].child_session_id)
    assert errors(grandchild) == ["unknown_tool"]
    assert shown(requests(fleet, grandchild)[0]) == ["read"]


async def test_children_share_their_parents_budget(fleet, client):
    greedy = task([call("read", label=str(n)) for n in range(9)], text="Some.")
    steps = [greedy, greedy], [call("read", label="mine")]
    run = await client.run("boss", script(*steps, text="Out."))
    assert (run.status, [each.error for each in run.calls]) == (
        "stopped",
        ["tool_failed", "tool_failed", "denied"],
    )
    assert "Some." in run.calls[0].message
    for each in run.calls[:2]:
        assert len(fleet.journal(session=each.child_session_id, what="start")) == 5


async def test_no_agent_of_a_family_repeats_a_write_in_doubt_unasked(client):
    doubtful = call("short_write", label="w", on="child", seconds=5)
    steps = [task([doubtful])], [task([call("write", label="other")])], [task([doubtful])]
    run = await client.run("boss", script(*steps))
    assert [each.error for each in run.calls[:2]] == [None, None]
    assert "a call of another session" in run.pending[0].message
    await client.cancel(run)


async def test_a_cancel_stops_the_write_that_an_interruption_spared(fleet, client):
    run = await client.start("boss", script([task([call("write", label="w", seconds=25)])]))
    (child,) = await children_of(client, run, 1)
    await until(lambda: fleet.journal(session=child))
    await client.start("boss", "Stop.", session_id=run.session_id, interrupt=True)
    assert (await client.cancel(run)).status == "cancelled"
    assert (await client.get_run(child)).calls[0].error == "outcome_unknown"


async def test_three_parallel_children_survive_their_coordinator_and_repeat_no_write(own_fleet):
    fleet = own_fleet
    await fleet.start()
    doomed, heir = fleet.coordinators[0], await fleet.coordinator(max_runs=1)

    def child(name):
        first = call("keyed_write", label=f"{name} 1", on=name)
        second = call("write", label=f"{name} 2", until="killed")
        return task([first], [second], [call("write", label=f"{name} 3")], text=name)

    run = await fleet.client(doomed).start("boss", script([child(name) for name in "abc"]))
    await until(lambda: len(fleet.journal(what="start")) == 6)
    doomed.signal(signal.SIGKILL)
    (fleet.folder / "killed").touch()
    assert results(await fleet.client(heir).wait(run.session_id)) == ["a", "b", "c"]
    started = sorted(each["label"] for each in fleet.journal(what="start"))
    assert started == [f"{name} {number}" for name in "abc" for number in (1, 2, 3)]
    assert len(await fleet.sql("SELECT 1 FROM sessions")) == 4
