import signal

import pytest

from tests.rig.backups import back_up, empty, restore
from tests.rig.fleet import open_fleet, until
from tests.rig.model import call, script
from toolrail_coordinator.store import schema

pytestmark = pytest.mark.slow


def write(label, tool="write"):
    return call(tool, label=label)


async def test_a_dump_brings_back_every_session_and_repeats_no_write(own_fleet, tmp_path):
    old = own_fleet
    await old.start(queues="default")
    client = old.client()
    done = await client.run("agent", script([write("done")]), memory={"kept": 1})
    steps = [write("approved", "guarded_write")], [write("next"), call("describe_shared")]
    waiting = await client.run("agent", script(*steps), context={"token": "1234"})
    asking = await client.run("curious", script([call("ask_user", question="Which?")]))
    thinking = await client.start("agent", script({"calls": [write("since")], "until": "go"}))
    queued = await client.start("unserved", script([write("queued", "queued_write")]))

    task = script({"calls": [write("below")], "until": "go"})
    boss = await client.start("boss", script([call("hand", task=task)]))

    async def is_sent():
        return any(each.HasField("attempt_sent") for each in await client.events(queued.session_id))

    await until(is_sent)
    ((child,),) = await until(lambda: old.sql("SELECT id FROM sessions WHERE parent IS NOT NULL"))
    sessions = [each.session_id for each in (done, waiting, asking, thinking, queued, boss)]
    logs = [await client.events(each) for each in sessions]
    backup = await back_up(old.postgres.url)
    old.model.gates["go"].set()
    assert (await client.wait(thinking.session_id)).status == "completed"
    for each in (*old.coordinators, *old.workers):
        each.signal(signal.SIGKILL, whole_tree=True)

    (tmp_path / "new").mkdir()
    async with open_fleet(tmp_path / "new") as new:
        await empty(new)
        await restore(new.postgres.url, backup)
        for table in ("events", "start_requests"):  # as if the dump had just missed the child
            await new.sql(f"DELETE FROM {table} WHERE session_id = $1", child)
        await new.sql("DELETE FROM sessions WHERE id = $1", child)
        assert await new.redis_command("DBSIZE") == 0
        new.model.gates["go"].set()
        await new.start()
        client = new.client()
        assert "has been restored. The 5 run(s)" in new.coordinators[0].log
        assert {each.id async for each in client.list_sessions()} - {str(child)} == set(sessions)
        for session_id, log in zip(sessions, logs, strict=True):
            assert (await client.events(session_id))[: len(log)] == log
        assert await client.get_memory(done.session_id) == {"kept": 1}

        # Waiting runs go on, with their context, and the person is told of the restore.
        async def warned():
            (pending,) = (await client.get_run(waiting.session_id)).pending
            return "restored from a backup" in pending.message and pending

        await client.approve(await until(warned), by="ann")
        run = await client.wait(waiting.session_id)
        assert run.status == "completed" and '"token":4' in run.calls[-1].result
        await client.answer(asking.pending[0], "This one.")
        assert (await client.wait(asking.session_id)).status == "completed"

        # A write that may have been made since the dump is not made again unasked.
        for each in (thinking, boss):
            (again,) = (await client.wait(each.session_id)).pending
            assert "restored from a backup" in again.message
            await client.deny(again, by="ann", reason="It was made")
            assert (await client.wait(each.session_id)).status == "completed"
        assert (await client.wait(queued.session_id)).calls[0].error == "outcome_unknown"
        assert [each["label"] for each in new.journal(what="start")] == ["approved", "next"]
        for session_id in sessions:
            assert not (await client.replay(session_id)).divergence

        # Upkeep is not taken for a restore, and one that leaves no trace can be declared.
        later = await client.run("agent", script([write("later", "guarded_write")]))
        await new.sql("VACUUM (FULL, FREEZE) toolrail_schema")
        assert await new.sql(
            "SELECT FROM toolrail_schema WHERE birthmark = tableoid || '/' || xmin"
        )
        await schema.migrate(new.postgres.url, is_restored=True)
        waiting = later
        await until(warned)
