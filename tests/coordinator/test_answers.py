"""How runs end, through the running system."""

import json

import pytest

from tests.rig.model import call, script
from tests.rig.observing import requests, run_step


async def test_a_loop_is_stopped_by_default_with_a_last_reply_that_has_no_tools(fleet, client):
    again = [call("read", label="a")]
    run = await client.run("agent", script(again, again, again, text="I found only a."))
    assert (run.status, run.output, len(run.calls)) == ("stopped", "I found only a.", 3)
    assert "max_repeats" in run.reason
    *earlier, last = requests(fleet, run)
    assert all("tools" in each for each in earlier) and "tools" not in last
    assert "finds nothing, say so" in last["messages"][0]["content"]
    assert not (await client.replay(run.session_id)).divergence


@pytest.mark.parametrize(
    "step", [[call("read", label="a", seconds=20)], {"text": "Slow.", "pause": 0.35}]
)
async def test_the_clock_stops_a_run_in_the_middle_of_a_call_or_a_reply(client, step):
    run = await client.run("hurried", script(step, text="Slow."))
    assert (run.status, run.output) == ("stopped", "Slow.") and "max_seconds" in run.reason
    assert all(each.error == "cancelled" for each in run.calls)


async def test_a_hand_over_ends_the_run_and_the_session_can_go_on(fleet, client):
    run = await run_step(client, call("hand_over", team="billing"))
    assert (run.status, run.output) == ("completed", "The billing team will write to you.")
    assert len(requests(fleet, run)) == 1
    assert (
        await client.run("agent", script(text="Hi."), session_id=run.session_id)
    ).output == "Hi."


async def test_a_named_choice_is_sent_and_enforced_until_it_is_met(fleet, client):
    steps = [call("write", label="w")], [call("read", label="r")]
    run = await client.run("insistent", script(*steps, text="Done."))
    assert (run.output, [each.error for each in run.calls]) == ("Done.", ["denied", None])
    named = {"type": "function", "function": {"name": "read"}}
    assert [each.get("tool_choice") for each in requests(fleet, run)] == [named, named, None]


async def test_a_server_that_refuses_the_choice_is_asked_without_it(fleet, client):
    run = await client.run(
        "insistent", script({"calls": [call("read", label="r")], "faults": [400]})
    )
    assert run.status == "completed"
    assert ["tool_choice" in each for each in requests(fleet, run)] == [True, False, False]


async def test_a_models_own_validator_sends_an_answer_back(fleet, client):
    steps = [call("read", label="a")], {"text": '{"days": 3}'}
    run = await client.run("typed", script(*steps, text='It is {"days": 14}.'))
    assert (run.status, json.loads(run.output), len(run.calls)) == ("completed", {"days": 14}, 1)
    *earlier, last = requests(fleet, run)
    assert "use whole weeks" in last["messages"][-1]["content"]
    assert last["response_format"]["type"] == "json_schema" and "tools" not in last
    assert not any("response_format" in each for each in earlier)
    assert not (await client.replay(run.session_id)).divergence


@pytest.mark.parametrize(
    ("faults", "formats"),
    [
        ([], ["json_schema"]),
        ([503], ["json_schema", "json_schema"]),
        ([400], ["json_schema", "json_object"]),
        (["grammar", 400], ["json_schema", "json_object", None]),
    ],
)
async def test_a_typed_answer_asks_for_as_much_as_the_server_takes(fleet, client, faults, formats):
    run = await client.run("toolless", script(text='{"days": 1}', faults=faults))
    assert (run.status, run.output) == ("completed", '{"days": 1}')
    sent = requests(fleet, run)
    assert [each.get("response_format", {}).get("type") for each in sent] == formats
    assert '"required":["days"]' in sent[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("verdict", "answers"),
    [
        ({"text": "SUPPORTED"}, ["First."]),
        (
            {"text": "<think>Is it supported?</think> UNSUPPORTED: no such code."},
            ["First.", "Second."],
        ),
        ({"text": "Hm."}, ["First."]),
        ({"refusal": "Down."}, ["First."]),
    ],
    ids=["supported", "unsupported", "no verdict", "no reply"],
)
async def test_an_unsupported_answer_is_sent_back_once(fleet, client, verdict, answers):
    steps = iter(
        [{"calls": [call("fetch", seed=3, size=100)]}, {"text": "First."}, {"text": "Second."}]
    )
    fleet.model.players["Check me."] = lambda request: (
        next(steps) if "tools" in request else verdict
    )
    run = await client.run("careful", "Check me.")
    assert (run.status, run.output, run.steps) == ("completed", answers[-1], 1 + len(answers))
    *_, check = (each for each in requests(fleet, run) if "tools" not in each)
    text = check["messages"][-1]["content"]
    assert run.calls[0].result in text and text.endswith("First.")
    last = requests(fleet, run)[-1]["messages"][-1]["content"]
    assert ("no such code" in last) == (len(answers) == 2)
    assert not (await client.replay(run.session_id)).divergence
