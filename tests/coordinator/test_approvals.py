import asyncio
import json
import signal
from contextlib import aclosing

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import errors, refusal, results, run_step


async def test_a_call_waits_for_approval_with_no_owner_and_then_runs(fleet, client, other_client):
    run = await run_step(client, call("read", label="a"), call("guarded_write", label="b"))
    assert (run.status, [each.number for each in run.pending]) == ("waiting", [2])
    assert run.calls[0].result == "a"
    query = "SELECT 1 FROM sessions WHERE id = $1 AND status = 'waiting' AND owner IS NULL"
    await until(lambda: fleet.sql(query, run.session_id))

    await other_client.approve(run.pending[0], by="ops")
    await client.approve(run.pending[0], by="ops")
    done = await client.wait(run.session_id)
    assert results(done) == ["a", "b"]
    assert done.calls[1].proto.approval.by == "ops"
    assert len(fleet.journal(session=run.session_id, what="start")) == 2
    assert (await refusal(client.deny(run.pending[0], by="x"))).status == "FAILED_PRECONDITION"


async def test_the_command_line_denies_a_call(fleet, client):
    run = await run_step(client, call("guarded_write", label="a"))
    status, _, _ = await fleet.toolrail("calls", "deny", run.session_id, 1, "--reason", "Too much")
    assert status == 0
    assert errors(await client.wait(run.session_id)) == ["denied"]
    assert not fleet.journal(session=run.session_id)


async def test_cancelling_a_waiting_run_withdraws_its_call(client):
    run = await run_step(client, call("guarded_write", label="a"))
    cancelled = await client.cancel(run)
    assert (cancelled.status, cancelled.calls[0].error) == ("cancelled", "cancelled")
    assert (await refusal(client.approve(run.pending[0], by="x"))).status == "FAILED_PRECONDITION"


@pytest.mark.parametrize(
    ("amount", "error", "done"),
    [(5, None, ["check", "start"]), (-5, "negative", ["check"]), (0, "tool_failed", ["check"])],
    ids=["passes", "refuses", "returns False"],
)
async def test_a_check_runs_first_and_changes_nothing(fleet, client, amount, error, done):
    run = await run_step(client, call("pay", amount=amount))
    assert errors(run) == [error]
    assert [each["what"] for each in fleet.journal(session=run.session_id)] == done
    assert "partly" not in (run.calls[0].message or "")
    assert (await client.get_session(run.session_id)).memory == {}


async def test_a_check_asks_for_approval_while_other_keys_go_on_and_holds_no_lock(fleet, client):
    run = await run_step(client, call("pay", amount=500), call("pay", amount=1, account="other"))
    (pending,) = run.pending
    assert (pending.message, pending.arguments, pending.expires) == (
        "Pay 500.",
        {"amount": 500},
        None,
    )
    assert run.calls[1].result == "paid 1"
    assert results(await run_step(client, call("pay", amount=2))) == ["paid 2"]
    assert (await refusal(client.answer(pending, "Yes."))).status == "INVALID_ARGUMENT"
    await client.approve(pending, by="ops")
    assert results(await client.wait(run.session_id)) == ["paid 500", "paid 1"]
    assert len(fleet.journal(session=run.session_id, what="check")) == 2


async def test_an_approval_expires_with_nobody_watching(fleet, client):
    run = await client.start("agent", script([call("pay", amount=5000)]))
    query = "SELECT 1 FROM sessions WHERE id = $1 AND status = 'completed' AND wake_at IS NULL"
    await until(lambda: fleet.sql(query, run.session_id))
    run = await client.get_run(run.session_id)
    assert errors(run) == ["denied"] and run.calls[0].expires
    assert "has expired" in (await refusal(client.approve(run.calls[0], by="ops"))).message
    assert not fleet.journal(session=run.session_id, what="start")


async def test_a_question_waits_for_its_answer(fleet, client):
    others = [each.session_id async for each in client.list_pending(agent="curious")]
    steps = [call("ask_user", question="Which?")], [call("finish", answer="Done.")]
    run = await client.run("curious", script(*steps))
    (question,) = run.pending
    assert (question.is_question, question.message) == (True, "Which?")
    assert (await refusal(client.approve(question, by="ops"))).status == "INVALID_ARGUMENT"
    listed = json.loads(
        (await fleet.toolrail("calls", "pending", "--agent", "curious", "--json"))[1]
    )
    assert [each["session_id"] for each in listed] == [*others, run.session_id]

    assert (await fleet.toolrail("calls", "answer", run.session_id, 1, "红的"))[0] == 0
    done = await client.wait(run.session_id)
    assert (done.output, done.calls[0].result) == ("Done.", "红的")
    assert "红的".encode() in fleet.model.requests[run.session_id][-1]
    assert (await refusal(client.answer(question, "Blue."))).status == "FAILED_PRECONDITION"
    assert [each.session_id async for each in client.list_pending(agent="curious")] == others


async def test_the_stream_tells_of_old_and_new_requests_once_each(fleet, client, other_client):
    old = await run_step(client, call("pay", amount=101), call("pay", amount=102))
    told = []

    async def listen():
        async with aclosing(other_client.watch_pending()) as calls:
            async for each in calls:
                if each.session_id >= old.session_id:
                    told.append(each.arguments["amount"])

    listener = asyncio.create_task(listen())
    await until(lambda: told == [101])
    slow = call("keyed_read", label="a", on="stream", until="streamed")
    new = await client.start("agent", script([slow, call("pay", amount=103)]))
    await until(lambda: told == [101, 103])
    assert (await client.get_run(new.session_id)).status == "running"
    await client.deny(old.pending[0], by="ops")
    await until(lambda: told == [101, 103, 102])
    listener.cancel()
    await asyncio.gather(client.cancel(old), client.cancel(new))


async def test_a_waiting_run_survives_a_restart_of_everything(own_fleet):
    fleet = own_fleet
    await fleet.start()
    calls = call("keyed_write", label="w"), call("pay", amount=500), call("keyed_read", label="r")
    run = await run_step(fleet.client(), *calls, context={"token": "t"})
    assert [each.result for each in run.calls] == ["w", None, "r"]

    for service in fleet.coordinators + fleet.workers:
        service.signal(signal.SIGKILL, whole_tree=True)
    fleet.stop_redis(), fleet.stop_postgres()
    fleet.start_postgres(), fleet.start_redis()
    fleet.coordinators.clear()
    await fleet.start()

    client = fleet.client()
    (pending,) = [each async for each in client.list_pending()]
    await client.approve(pending, by="ops")
    assert results(await client.wait(run.session_id)) == ["w", "paid 500", "r"]
    started = [each["label"] for each in fleet.journal(what="start")]
    assert (started, len(fleet.journal(what="check"))) == (["w", "r", 500], 1)
