"""What-ifs and cases, through the running system."""

import asyncio
import json
from uuid import uuid4

import pytest

from tests.rig import app
from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import refusal
from tests.rig.walking import walker
from toolrail import Agent
from toolrail.v1.catalog_pb2 import EFFECT_READ, App

READ, WRITE = call("read", label="r"), call("write", label="w")


@pytest.fixture
def recorded(fleet, client):
    """Records a run of `then`, and has the model play `now` to whoever asks for it again."""

    async def record(then, now, agent="agent", **options):
        def play(steps):
            def step_for(request):
                step = steps[sum(each["role"] == "assistant" for each in request["messages"])]
                return {"text": step} if isinstance(step, str) else {"calls": step}

            fleet.model.players[text] = step_for

        text = str(uuid4())
        play(then)
        run = await client.run(agent, text, **options)
        play(now)
        return run

    return record


def ran(fleet):
    return len(fleet.journal(what="start"))


def tried(found):
    return [
        [(c.name, c.result) for c in each.tried.calls] or each.tried.text for each in found.steps
    ]


async def test_an_unchanged_agent_is_the_same_and_nothing_runs_or_is_stored(fleet, client):
    paying = script([READ, WRITE, call("nothing")], [call("pay", amount=500)])
    run = await client.run("agent", paying, memory={"a": 1})
    await client.approve(run.pending[0], by="someone")
    await client.wait(run.session_id)
    await client.run("agent", script([call("fail_read", how="bug")]), session_id=run.session_id)
    stored = "SELECT count(*) FROM events WHERE session_id >= $1", run.session_id  # or any newer
    before = ran(fleet), await fleet.sql(*stored)

    found = await client.what_if(run.session_id)
    assert not (found.HasField("divergence") or found.misfits or found.trial.cut_short)
    assert [(each.run, each.step) for each in found.steps] == [
        (1, 1),
        (1, 2),
        (1, 3),
        (2, 4),
        (2, 5),
    ]
    assert all(each.recorded == each.tried for each in found.steps)
    assert (found.trial.replies_asked, found.trial.usage.completion_tokens) == (5, 35)
    assert (ran(fleet), await fleet.sql(*stored)) == before

    kept = (await client.what_if(run.session_id, ask="changed")).trial
    assert (kept.replies_asked, kept.replies_kept) == (0, 5)


async def test_other_instructions_and_another_model_reach_the_server(fleet, client):
    run = await client.run("agent", script([READ]))
    found = await client.what_if(run.session_id, instructions="Be brief.")
    *_, bodies = fleet.model.requests.values()
    assert [json.loads(each)["messages"][0]["content"][:9] for each in bodies] == ["Be brief."] * 2
    assert not found.HasField("divergence")

    run = await client.run("brief", "Hello.")
    assert (await client.what_if(run.session_id, model="small")).trial.replies_asked == 1
    assert "'large'" in str(await refusal(client.what_if(run.session_id, model="large")))


async def test_the_first_divergence_is_a_diff_and_the_rest_goes_on_with_recorded_results(
    client, recorded
):
    other = call("read", label="other")
    run = await recorded([[READ], [other], "Before."], [[READ, other], "After."])
    found = await client.what_if(run.session_id)
    assert (found.divergence.run, found.divergence.step) == (1, 1)
    assert found.divergence.summary == "It would call read, read, and not call read."
    assert '+   label = "other"' in found.divergence.diff.splitlines()
    assert tried(found) == [[("read", "r"), ("read", "other")], "After.", ""]
    assert [each.differs for each in found.steps] == [True, True, True]

    assert len((await client.what_if(run.session_id, stop_early=True)).steps) == 1


async def test_only_what_matters_diverges(client, recorded):
    other, respelt = call("read", label="other"), call("read", seconds=0.0, label="r")
    run = await recorded([[READ, other], "It is done."], [[other, respelt], "Done."])
    found = await client.what_if(run.session_id)
    assert (found.divergence.step, found.divergence.diff) == (2, "- It is done.\n+ Done.")
    assert not (await client.what_if(run.session_id, ignore_wording=True)).HasField("divergence")

    second = call("write", label="second")
    run = await recorded([[WRITE, second], "Done."], [[second, WRITE], "Done."])
    assert "another order" in (await client.what_if(run.session_id)).divergence.summary


async def test_a_call_with_no_result_ends_it_unless_it_is_a_read_that_may_run(
    fleet, client, recorded
):
    run = await recorded([[READ], "Done."], [[call("describe_shared")], "Done."], user="c-17")
    found = await client.what_if(run.session_id)
    assert "live reads are not allowed" in found.trial.cut_short
    assert (len(found.steps), found.steps[0].tried.calls[0].HasField("result")) == (1, False)

    found = await client.what_if(run.session_id, live_reads=True, context={"token": "abc"})
    live = found.steps[0].tried.calls[0]
    assert (live.is_live, found.trial.live_reads, found.trial.cut_short) == (True, 1, "")
    assert {"user": "c-17", "values": {"token": 3}}.items() <= json.loads(live.result).items()


async def test_a_live_read_ends_with_its_trial_and_gives_up_its_place(fleet, client, recorded):
    endless = call("three_at_once", label=(label := str(uuid4())), until=label)
    run = await recorded(["Done."], [[endless], "Done."])
    trial = asyncio.ensure_future(client.what_if(run.session_id, live_reads=True))
    await until(lambda: fleet.journal(label=label))
    [(token,)] = await fleet.sql("SELECT token FROM locks ORDER BY ticket DESC LIMIT 1")
    trial.cancel()

    async def is_released():
        return not await fleet.sql("SELECT FROM locks WHERE token = $1", token)

    await until(is_released, seconds=10)
    await client.run("agent", script([WRITE]))  # by then the worker has had its orders
    (fleet.folder / label).touch()
    await client.run("agent", script([call("read", label="r", seconds=0.1)]))
    assert not fleet.journal(label=label, what="end")


async def test_live_reads_that_fail_do_not_open_the_tools_breaker(fleet, client, recorded):
    failures = "SELECT failures FROM breakers WHERE tool = 'fragile'"
    before = await fleet.sql(failures)
    run = await recorded(["Done."], [[call("fragile", how="bug")], "Done."])
    assert (await client.what_if(run.session_id, live_reads=True)).trial.live_reads == 1
    assert await fleet.sql(failures) == before


@pytest.mark.parametrize("steps", [[[READ], "Done."], [[READ], [WRITE], "Done."]])
async def test_a_guard_that_would_stop_the_run_is_named(client, recorded, steps):
    run = await recorded(steps, steps)
    hasty = Agent(name="agent", tools=[app.read, app.write], max_steps=1)
    found = await client.what_if(run.session_id, as_agent=hasty, ask="never")
    assert (found.divergence.step, "max_steps (1)" in found.divergence.summary) == (2, True)


@pytest.mark.parametrize(
    "now",
    [
        [[call("write", label="new")]],
        [[WRITE], [WRITE]],
        [[call("guarded_write", label="new")]],
        [[call("pay", amount=5)]],
        [[call("repeatable_write", label="new")]],
    ],
)
async def test_no_write_runs_even_with_live_reads(fleet, client, recorded, now):
    run = await recorded([[WRITE], "Done."], now)
    before = len(fleet.journal())
    found = await client.what_if(run.session_id, live_reads=True)
    assert found.trial.cut_short.startswith("There is no result")
    assert len(fleet.journal()) == before


async def test_an_app_that_calls_a_write_a_read_does_not_get_it_run(fleet, client, recorded):
    run = await recorded(["Done."], [[WRITE], "Done."])
    forged = App(name="forged", tools=[app.write.spec])
    forged.tools[0].effect = EFFECT_READ
    before = ran(fleet)
    found = await client.what_if(run.session_id, app=forged, live_reads=True, ask="always")
    assert "only a read that a worker serves" in found.trial.cut_short
    assert ran(fleet) == before


async def test_a_read_from_before_a_write_does_not_answer_one_after_it(client, recorded):
    run = await recorded([[READ], [WRITE], "Done."], [[READ], [READ], [WRITE], [READ], "Done."])
    found = await client.what_if(run.session_id)
    assert tried(found) == [[("read", "r")], [("read", "r")], [("write", "w")], [("read", "")]]
    assert found.trial.cut_short


async def test_a_schema_names_every_step_that_it_affects(client):
    slow = call("read", label="r", seconds=0.001)
    run = await client.run("agent", script([WRITE], [slow], [READ], [slow]))
    schema = json.loads(app.read.spec.parameters)

    async def steps_affected_by(**properties):
        varied = schema | {"properties": schema["properties"] | properties}
        found = await client.what_if(run.session_id, schemas={"read": varied}, ask="never")
        assert found.trial.replies_asked == 0
        return found.divergence.step, [each.step for each in found.misfits]

    assert await steps_affected_by(extra={"default": 1}) == (0, [])
    assert await steps_affected_by(seconds={"type": "integer", "default": 0}) == (2, [2, 4])
    assert await steps_affected_by(seconds={"type": "number", "default": 9}) == (3, [3])
    bad = await refusal(client.what_if(run.session_id, schemas={"read": {"type": 5}}))
    assert "not a valid JSON Schema" in str(bad)
    assert "no tool 'red'" in str(
        await refusal(client.what_if(run.session_id, schemas={"red": {}}))
    )


async def test_an_agent_with_no_worker_is_tried_on_an_imported_transcript(client):
    made = {"id": "1", "type": "function", "function": READ}
    messages = [
        {"role": "user", "content": script([READ], text="Done.")},
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "from the file"},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Goodbye."},
    ]
    [session_id] = await client.import_sessions(json.dumps(messages).encode())
    assert (await refusal(client.what_if(session_id))).status == "NOT_FOUND"
    found = await client.what_if(session_id, as_agent=Agent(name="new", tools=[app.read]))
    assert (tried(found), found.divergence.step) == ([[("read", "from the file")], "Done."], 0)

    found = await client.what_if(session_id, as_agent=Agent(name="new", tools=[app.write]))
    assert found.misfits[0].reason == "The agent has no such tool."


async def test_input_that_joined_a_cancel_and_a_waiting_run_are_played_as_they_happened(
    fleet, client
):
    gate = str(uuid4())
    run = await client.start("agent", script(text="First.", until=gate))
    await until(lambda: fleet.model.requests[run.session_id])
    await client.start("agent", "And this.", session_id=run.session_id)
    fleet.model.gates[gate].set()
    await client.wait(run.session_id)
    guarded = script([call("guarded_write", label="w")])
    await client.cancel(await client.run("agent", guarded, session_id=run.session_id))
    await client.run("agent", guarded, session_id=run.session_id)

    found = await client.what_if(run.session_id, ask="changed")
    assert tried(found)[:2] == ["First.", "You said: And this."]
    assert (len(found.steps), found.divergence.step, found.trial.replies_asked) == (4, 0, 0)
    assert "it would wait for a person" in found.trial.cut_short


async def test_sub_agents_questions_and_typed_answers_come_from_the_recording(fleet, client):
    boss = await client.run("boss", script([call("hand", task=script([WRITE], text="Done."))]))
    curious = await client.run("curious", script([call("ask_user", question="Which?")]))
    await client.answer(curious.pending[0], "That.")
    await client.wait(curious.session_id)
    typed = await client.run("typed", script({"text": '{"days": 3}'}, text='{"days": 7}'))
    before = ran(fleet)
    for session_id in (boss.session_id, boss.calls[0].child_session_id, curious.session_id):
        found = await client.what_if(session_id)
        assert [each.recorded == each.tried for each in found.steps] == [True, True]
    assert [each.differs for each in (await client.what_if(typed.session_id)).steps] == [False] * 2
    assert ran(fleet) == before

    stricter = Agent(name="typed", output={"type": "object", "required": ["weeks"]})
    run = await client.run("typed", script(text='{"days": 7}'))
    found = await client.what_if(run.session_id, as_agent=stricter, ask="never")
    assert (found.divergence.step, "weeks" in found.divergence.diff) == (1, True)


async def test_a_compacted_session_needs_no_model_where_nothing_has_changed(fleet, client):
    fleet.model.players[text := str(uuid4())] = walker(130, size=500)
    run = await client.run("marathon", text)
    assert any(each.HasField("history_summarised") for each in await client.events(run.session_id))
    found = await client.what_if(run.session_id, ask="changed")
    assert (len(found.steps), found.divergence.step, found.trial.replies_asked) == (132, 0, 0)


async def test_a_run_whose_validator_was_unavailable_is_no_failure_of_the_trial(client):
    run = await client.run("typed", script(text='{"days": 7}'))
    header, *events = map(json.loads, (await client.export_session(run.session_id)).splitlines())
    ended = next(each["call_ended"] for each in events if "call_ended" in each)
    ended |= {"outcome": {"ending": "ENDING_UNAVAILABLE"}, "failure": {"error": "unavailable"}}
    events[-1]["run_ended"]["status"] = "RUN_STATUS_FAILED"
    lines = [header | {"session": str(uuid4())}, *events]
    [session_id] = await client.import_sessions("\n".join(map(json.dumps, lines)).encode())
    found = await client.what_if(session_id)
    assert (found.trial.failure, found.divergence.step, len(found.steps)) == ("", 0, 1)


async def test_a_model_that_fails_gives_no_verdict(fleet, client):
    fleet.model.players[text := str(uuid4())] = lambda _: {"text": "Fine."}
    run = await client.run("agent", text)
    fleet.model.players[text] = lambda _: {"refusal": "No such weights."}
    found = await client.what_if(run.session_id)
    assert ("No such weights" in found.trial.failure, found.divergence.step) == (True, 0)


LOOKUP = {"name": "read", "arguments": {"label": "r"}, "result": {"id": 7}}


@pytest.mark.parametrize(
    ("steps", "expect", "answer", "faults", "chose_right_tools"),
    [
        ([[READ], [WRITE]], [LOOKUP, "write"], "", [], True),
        ([[WRITE, READ]], ["read", "write"], "", [], True),
        ([], [], "[]", [], True),
        ([[READ]], [LOOKUP], 'ID\\":7', [], True),
        ([[call("read", label=[])], [READ]], [LOOKUP], "", [], True),
        ([[READ, call("read", label="s")]], ["read", LOOKUP], "", [], True),
        ([[READ]], [{"name": "read", "arguments": {"seconds": "0"}}], "", [], True),
        ([[READ]], [LOOKUP], "eight", ["The answer lacks 'eight'"], True),
        ([[READ]], ["read"], "7", ["It gave no answer. There is no result"], True),
        ([[WRITE]], [], "", ['It called write({"label": "w"}), which'], False),
        ([], ["red"], "", ["It did not call red(). The agent has no such tool."], False),
        ([[READ], [WRITE]], ["read", "write"], "", ["It did not call write(). There is no"], False),
        ([[call("read", label="s")]], [LOOKUP], "", ["It called read", "It did not call"], True),
    ],
)
async def test_a_case_is_judged_by_its_calls(
    fleet, client, steps, expect, answer, faults, chose_right_tools
):
    before = ran(fleet)
    found = await client.try_case("agent", script(*steps), expect, answer=answer)
    assert len(found.faults) == len(faults), found.faults
    assert all(map(str.startswith, found.faults, faults)), found.faults
    assert (found.chose_right_tools, ran(fleet)) == (chose_right_tools, before)
