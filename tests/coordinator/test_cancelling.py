import pytest

from tests.rig.fleet import is_alive, until
from tests.rig.model import call, script
from tests.rig.observing import errors, results, run_step, start_step


@pytest.mark.parametrize("through", [0, 1], ids=["owner", "other coordinator"])
async def test_cancelling_a_run_gives_each_call_a_result_and_the_session_goes_on(
    fleet, client, through
):
    calls = call("read", label="a", seconds=30), call("write", label="b")
    run = await start_step(fleet, client, *calls, started=1)
    run = await fleet.client(fleet.coordinators[through]).cancel(run)
    assert (run.status, [each.error for each in run.calls]) == ("cancelled", ["cancelled"] * 2)
    assert not fleet.journal(session=run.session_id, label="b")
    again = await client.run("agent", script(text="ok"), session_id=run.session_id)
    assert again.output == "ok"
    assert (await client.cancel(run)).status == "cancelled"
    assert not (await client.replay(run.session_id)).divergence


async def test_a_write_that_is_cancelled_midway_has_an_unknown_outcome(fleet, client):
    run = await start_step(fleet, client, call("write", label="a", seconds=30))
    run = await client.cancel(run.session_id)
    assert run.calls[0].error == "outcome_unknown" and "cancelled" in run.calls[0].message
    assert not is_alive(fleet.journal(session=run.session_id)[0]["pid"])


async def test_one_call_is_cancelled_and_the_run_goes_on(fleet, client):
    calls = call("read", label="a", seconds=30), call("read", label="b", until="one-cancelled")
    run = await start_step(fleet, client, *calls)
    await until(lambda: has_calls(client, run))
    assert (await fleet.toolrail("calls", "cancel", run.session_id, 1))[0] == 0
    (fleet.folder / "one-cancelled").touch()
    assert errors(await client.wait(run.session_id)) == ["cancelled", None]


async def test_cancelling_cuts_off_the_models_reply(client):
    run = await client.start("agent", script(text="long " * 999, pause=0.02))
    async for event in client.watch(run.session_id):
        if event.HasField("text_delta"):
            break
    run = await client.cancel(run)
    assert (run.status, run.steps) == ("cancelled", 0)


async def test_a_call_that_is_cancelled_while_it_waits_for_a_key_never_runs(fleet, client):
    holder = await start_step(
        fleet, client, call("keyed_write", label="a", on="c", until="key-cancelled")
    )
    waiter = await client.start("agent", script([call("keyed_write", label="b", on="c")]))
    await until(lambda: has_calls(client, waiter))
    assert (await client.cancel(waiter)).calls[0].error == "cancelled"
    (fleet.folder / "key-cancelled").touch()
    await client.wait(holder.session_id)
    assert results(await run_step(client, call("keyed_write", label="c", on="c"))) == ["c"]
    assert not fleet.journal(session=waiter.session_id)


async def has_calls(client, run):
    return (await client.get_run(run.session_id)).calls
