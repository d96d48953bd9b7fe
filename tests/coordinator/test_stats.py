"""Stats and feedback, through the running system. Each test's window starts with the test."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.rig.model import call, script
from tests.rig.observing import kinds, refusal, requests, run_step, start_step
from toolrail_coordinator.store.ids import new_id


@pytest.fixture
def stats(client):
    began = datetime.now(UTC)

    async def of(agent, **filters):
        (found,) = (await client.get_stats(since=began, agent=agent, **filters)).agents
        return found

    return of


def share(of):
    return of.count, of.total


def as_another_session(export, session_id):
    other = new_id()
    return other, export.replace(session_id.encode(), other.encode())


async def test_figures_and_hints_follow_from_the_runs(client, stats):
    first = [call("read"), call("nope"), call("fail_read", how="business")]
    steps = [
        first,
        [call("read", label="x" * 400, seconds=0.05)],
        [call("weeks", span={"days": 1})],
    ]
    await client.run("agent", script(*steps, text="Done."))

    agent = await stats("agent")
    assert (dict(agent.statuses), agent.steps_per_run) == ({"completed": 1}, 4)
    assert (agent.usage.prompt_tokens, agent.usage.completion_tokens) == (44, 28)
    assert (share(agent.calls.validity), share(agent.calls.failures)) == ((1, 3), (4, 5))
    assert not agent.calls.selection.HasField("rate")
    assert [hint.figure for hint in agent.hints] == ["validity", "steps_per_run"]
    tools = {tool.name: tool for tool in agent.tools}
    assert {name: dict(tool.calls.errors) for name, tool in tools.items()} == {
        "": {"unknown_tool": 1},
        "fail_read": {"no_such_order": 1},
        "read": {"invalid_arguments": 1},
        "weeks": {"invalid_arguments": 1},
    }
    read = tools["read"].calls
    assert agent.latency.p50_seconds >= read.latency.p99_seconds >= 0.045
    assert (read.result_tokens, len(tools["read"].version)) == (100, 16)
    assert [tool.name for tool in (await stats("agent", tool="read")).tools] == ["read"]


async def test_a_later_verdict_replaces_the_earlier_and_the_model_sees_neither(
    fleet, client, other_client, stats
):
    run = await run_step(client, call("read", label="a"), call("read", label="b"), agent="brief")
    await client.record_feedback(run.calls[0], right_tool=True, by="ann")
    await client.record_feedback(run.calls[1], right_tool=True, by="ann")
    later = await client.run("brief", "More.", session_id=run.session_id)
    for _ in range(2):
        await other_client.record_feedback(
            (run.session_id, 2), right_tool=False, expected_tool="write", by="bo", note="Secret."
        )

    (read,) = (await stats("brief")).tools
    assert (share(read.calls.selection), dict(read.calls.expected)) == ((1, 2), {"write": 1})
    assert "write was most often meant" in read.hints[0].text
    assert not (await stats("brief", tool="write")).tools
    assert (await client.get_call(run.session_id, 2)).feedback.by == "bo"
    assert kinds(await client.events(run.session_id)).count("feedback_given") == 3
    await client.run("brief", "Again.", session_id=later.session_id)
    assert "Secret." not in json.dumps(requests(fleet, run))
    assert b"Secret." not in await client.export_session(run.session_id, format="openai")
    assert not (await client.replay(run.session_id)).divergence


async def test_feedback_reaches_running_waiting_and_frozen_sessions(
    fleet, client, other_client, stats
):
    running = await start_step(fleet, client, call("read", label="a", until="judged"), agent="hand")
    waiting = await run_step(client, call("pay", amount=200, account="judged"), agent="hand")
    export = await client.export_session(running.session_id)
    frozen, export = as_another_session(export, running.session_id)
    await client.import_sessions(export)
    for session_id in (running.session_id, waiting.session_id, frozen):
        await other_client.record_feedback((session_id, 1), right_tool=True, by="ann")
    agent = await stats("hand")
    assert dict(agent.statuses) == {"running": 2, "waiting": 1}
    assert (share(agent.calls.selection), share(agent.calls.failures)) == ((3, 3), (0, 0))

    (fleet.folder / "judged").touch()
    await client.deny(waiting.pending[0], by="ann")
    for each in (running, waiting):
        assert (await client.wait(each.session_id)).status == "completed"
    agent = await stats("hand")
    assert dict(agent.statuses) == {"running": 1, "completed": 2}
    assert (share(agent.calls.selection), share(agent.calls.failures)) == ((3, 3), (1, 2))
    assert not fleet.journal(session=frozen)


async def test_copies_are_counted_once_and_an_export_carries_its_feedback(client, stats):
    run = await run_step(client, call("read", label="a"), agent="brief")
    await client.record_feedback(run.calls[0], right_tool=False, by="ann")
    await client.wait((await client.fork(run.session_id, at=1)).session_id)
    fork = await client.wait((await client.fork(run.session_id, at=2, input="Hi.")).session_id)
    await client.import_sessions(await client.export_session(run.session_id))
    agent = await stats("brief")
    assert (agent.runs, agent.usage.prompt_tokens, agent.calls.count) == (3, 4 * 11, 1)

    for each in (run, fork):
        _, export = as_another_session(
            await client.export_session(each.session_id), each.session_id
        )
        await client.import_sessions(export)
        await client.import_sessions(export)
    agent = await stats("brief")
    assert (agent.runs, agent.usage.prompt_tokens) == (5, 7 * 11)
    assert share(agent.calls.selection) == (0, 2)


async def test_children_count_under_their_own_agent_in_one_version(client, stats):
    task = call("hand", task=script([call("read", label="a")], text="Read."))
    await client.run("boss", script([task], [task, call("read", label="b")], text="Done."))
    boss, hand = await stats("boss"), await stats("hand")
    assert (boss.usage.prompt_tokens, boss.calls.count) == (3 * 11, 3)
    assert (hand.usage.prompt_tokens, hand.runs) == (4 * 11, 2)


async def test_lost_tallies_are_made_again_from_the_log(fleet, client, stats):
    run = await run_step(client, call("read", label="a"), call("read"), agent="brief")
    await client.record_feedback(run.calls[0], right_tool=True, by="ann")
    before = await stats("brief")
    await fleet.sql("DELETE FROM tallies WHERE session_id = $1", run.session_id)
    await fleet.sql("UPDATE sessions SET tallied = 0 WHERE id = $1", run.session_id)
    assert await stats("brief") == before


async def test_bad_requests_are_refused_with_their_cause(client):
    run = await run_step(client, call("read", label="a"), agent="brief")
    now, good = datetime.now(UTC), {"right_tool": True, "by": "ann"}
    for words, request in {
        "no call 2": client.record_feedback((run.session_id, 2), **good),
        "No session": client.record_feedback(("nobody", 1), **good),
        "not a call's number": client.record_feedback((run.session_id, -1), **good),
        "True or False": client.record_feedback(run.calls[0], right_tool="no", by="ann"),
        "`by` is empty": client.record_feedback(run.calls[0], right_tool=True, by=" "),
        "10,000": client.record_feedback(run.calls[0], note="x" * 10_001, **good),
        "cannot be the right": client.record_feedback(run.calls[0], expected_tool="pay", **good),
        "time zone": client.get_stats(since=now.replace(tzinfo=None)),
        "start before": client.get_stats(since=now + timedelta(days=1)),
        "too long": client.get_stats(since=timedelta.max),
        "NUL": client.get_stats(agent="\0"),
    }.items():
        assert words in str(await refusal(request))


async def test_sessions_are_listed_by_user(client):
    runs = [await client.run("brief", "Hi.", user=user) for user in ("l-1", "l-2", "l-1")]
    listed = [each.id async for each in client.list_sessions(user="l-1", page_size=1)]
    assert listed == [runs[2].session_id, runs[0].session_id]
