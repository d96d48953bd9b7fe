"""Exporting, importing and forking, through the running system."""

import json
import uuid

import pytest

from tests.rig.model import call, script
from tests.rig.observing import refusal, requests, run_step


async def forget(fleet, *session_ids):
    for table, column in [("events", "session_id"), ("sessions", "id")]:
        await fleet.sql(f"DELETE FROM {table} WHERE {column} = ANY($1)", session_ids)


async def test_an_export_comes_back_whole_with_its_children(fleet, client):
    child = call("hand", task=script([call("write", label="世界\0")], text="Done."))
    run = await run_step(client, child, agent="boss", user="c-17")
    ids = [run.session_id, run.calls[0].child_session_id]
    data = (await fleet.toolrail("sessions", "export", run.session_id))[1].encode()
    before = [(await client.get_session(each)).runs for each in ids]
    assert await client.import_sessions(data + await client.export_session(ids[1])) == ids

    await forget(fleet, *ids)
    (fleet.folder / "export.jsonl").write_bytes(data)
    assert (await fleet.toolrail("sessions", "import", "export.jsonl"))[1].split() == ids
    assert await client.export_session(run.session_id) == data
    assert [(await client.get_session(each)).runs for each in ids] == before
    assert len(fleet.journal(session=ids[1], what="start")) == 1
    assert (await client.run("boss", "More.", session_id=ids[0])).status == "completed"


async def test_a_taken_id_imports_nothing(client):
    one, other = [await client.run("agent", text) for text in ("One.", "Other.")]
    data, fresh = await client.export_session(one.session_id), str(uuid.uuid4())
    both = (
        data.replace(one.session_id.encode(), each.encode()) for each in (fresh, other.session_id)
    )
    assert (await refusal(client.import_sessions(b"".join(both)))).status == "ALREADY_EXISTS"
    assert (await refusal(client.get_run(fresh))).status == "NOT_FOUND"


async def test_a_session_imported_in_the_middle_of_a_run_can_only_be_read_and_forked(fleet, client):
    run = await run_step(client, call("guarded_write", label="a"))
    data, session_id = await client.export_session(run.session_id), str(uuid.uuid4())
    await client.cancel(run)
    await client.import_sessions(data.replace(run.session_id.encode(), session_id.encode()))

    (pending,) = (await client.wait(session_id)).pending
    for request in (
        client.approve(pending, by="ops"),
        client.start("agent", "Hi.", session_id=session_id),
    ):
        assert "Fork it" in (await refusal(request)).message
    assert session_id not in [each.session_id async for each in client.list_pending()]
    assert "Fork at 0" in (await refusal(client.fork(session_id, at=1))).message
    fork = await client.wait((await client.fork(session_id, at=0)).session_id)
    assert fork.pending and not fleet.journal(session=session_id)
    await client.cancel(fork)


async def test_a_transcript_goes_out_comes_in_and_goes_on(fleet, client):
    slow, quick = call("read", label="a", seconds=0.1), call("nope")
    run = await client.run("brief", script([slow, quick], text="Done."))
    line = await client.export_session(run.session_id, format="openai")
    *_, last = requests(fleet, run)
    said = [*last["messages"], {"role": "assistant", "content": "Done."}]
    assert json.loads(line) == {"messages": said, "tools": last["tools"]}

    (session_id,) = await client.import_sessions(line, agent="brief")
    assert json.loads(await client.export_session(session_id, format="openai")) == json.loads(line)
    again = await client.run("brief", "More.", session_id=session_id)
    assert requests(fleet, again)[0]["messages"][:-1] == said
    assert not (await client.replay(session_id)).divergence


async def test_each_steps_request_is_the_one_that_the_model_got(fleet, client):
    run = await client.run("marathon", script([call("fetch", seed=1)], text="Done."))
    assert [await client.get_request(run.session_id, step) for step in (1, 2)] == requests(
        fleet, run
    )
    assert (await refusal(client.get_request(run.session_id, 3))).status == "NOT_FOUND"


async def test_a_fork_repeats_no_earlier_write_and_leaves_the_original_alone(fleet, client):
    steps = [call("write", label="before")], [call("read", label="a")], [call("describe_shared")]
    run = await client.run("agent", script(*steps), context={"old": "1"})
    before = await client.export_session(run.session_id)
    fork = await client.fork(run.session_id, at=2, result=(2, "edited"), context={"new": "22"})
    fork = await client.wait(fork.session_id)
    assert json.loads(fork.output)[:2] == ["before", "edited"]
    assert json.loads(fork.calls[2].result)["values"] == {"new": 2}
    assert not fleet.journal(session=fork.session_id)
    assert not (await client.replay(fork.session_id)).divergence
    assert await client.export_session(run.session_id) == before
    assert "Call 1" in (await refusal(client.fork(run.session_id, at=2, result=(1, "x")))).message
    assert "4 step(s)" in (await refusal(client.fork(run.session_id, at=5))).message


@pytest.mark.parametrize(
    ("at", "said"), [(0, ["New."]), (1, ["One.", "New."]), (2, ["One.", "Two.", "New."])]
)
async def test_a_forks_input_replaces_what_has_had_no_reply(fleet, client, at, said):
    session_id = (await client.run("brief", "One.")).session_id
    await client.run("brief", "Two.", session_id=session_id)
    fork = await client.wait((await client.fork(session_id, at=at, input="New.")).session_id)
    messages = requests(fleet, fork)[0]["messages"]
    assert [each["content"] for each in messages if each["role"] == "user"] == said
    assert not (await client.replay(fork.session_id)).divergence
