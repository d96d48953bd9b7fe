"""Tool choice, the tools that end a run, and typed answers."""

import json

import pytest

from tests.coordinator.core.sessions import REQUEST, read, started, write, written
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import choice, results
from toolrail_coordinator.core.decide import Record, RunCalls, decide
from toolrail_coordinator.core.replay import replay

DAYS = json.dumps(
    {"type": "object", "properties": {"days": {"type": "integer"}}, "required": ["days"]}
)
NUMBERS = json.dumps(
    {"type": "array", "items": {"$ref": "#/$defs/N"}, "$defs": {"N": {"type": "integer"}}}
)


def agent(**options):
    tools = read("look"), write("act"), write("hand_over", ends_run=True)
    return started(*tools, max_failed_steps=3, **options)


def turn(log, *calls, text="", outcome=None, **reply):
    """One reply, and all that follows it until the model is next asked."""
    log.request()
    log.reply(*(written(*each.split(" ", 1)) for each in calls), text=text, **reply)
    while True:
        match decide(log.session, 0):
            case Record(event):
                log.append(event)
            case RunCalls([call, *_]):
                log.append(pb.Event(attempt_sent=pb.AttemptSent(call=call.number)))
                returned = pb.Outcome(ending=pb.ENDING_RETURNED, result=f"{call.made.name} ran")
                log.append(results.settle(call, outcome or returned))
            case _:
                assert not replay("session", log.events(), log.session.head).divergence
                return log.session.run


def errors(run):
    return [call.result.failure.error for call in run.calls]


def last_message(log):
    return json.loads(log.session.prompt.body(REQUEST))["messages"][-1]["content"]


@pytest.mark.parametrize("tool_choice", ["required", "look"])
def test_a_call_is_owed_once_and_then_the_model_may_answer(tool_choice):
    log = agent(tool_choice=tool_choice)
    assert not turn(log, text="I know already.").has_ended
    assert "before you answer" in last_message(log)
    turn(log, 'look {"id": "x"}')
    assert choice.owed_call(log.session) == tool_choice
    turn(log, "look")
    assert not choice.owed_call(log.session)
    assert turn(log, text="Found.").status == pb.RUN_STATUS_COMPLETED
    log.start()
    assert choice.owed_call(log.session) == tool_choice


def test_a_call_that_the_tools_own_rules_refuse_is_still_owed():
    log = agent(tool_choice="look")
    turn(log, "look", outcome=pb.Outcome(ending=pb.ENDING_REFUSED, error="invalid_arguments"))
    assert choice.owed_call(log.session) == "look"


def test_a_write_does_not_run_behind_a_question_that_it_may_depend_on():
    calls = agent(ask_user=True).reply(
        written("act"),
        written("ask_user", '{"question": "Sure?"}'),
        written("look"),
        written("act"),
    )
    assert [call.made.refusal.error for call in calls] == ["", "", "", "denied"]


def test_no_other_tool_runs_before_the_named_one():
    assert errors(turn(agent(tool_choice="look"), "act", "look", "act")) == ["denied", "", ""]


def test_a_model_that_never_makes_the_owed_call_is_stopped():
    log = agent(tool_choice="required")
    assert [turn(log, text="No.").has_ended for _ in range(4)] == [False] * 3 + [True]
    assert "max_failed_steps" in log.session.run.reason


@pytest.mark.parametrize(("tool_choice", "error"), [("none", "denied"), ("", "")])
def test_none_lets_nothing_run(tool_choice, error):
    assert errors(turn(agent(tool_choice=tool_choice), "act")) == [error]


def test_a_hand_over_ends_the_run_with_its_result_once_its_siblings_have_theirs():
    run = turn(agent(), "hand_over", "act")
    assert (run.status, run.output, errors(run)) == (
        pb.RUN_STATUS_COMPLETED,
        "hand_over ran",
        ["", ""],
    )


def test_a_failed_hand_over_does_not():
    refused = pb.Outcome(ending=pb.ENDING_REFUSED, error="closed", cause="Try tomorrow.")
    assert not turn(agent(), "hand_over", outcome=refused).has_ended


@pytest.mark.parametrize(
    ("output", "arguments", "answer"),
    [
        ("", '{"answer": "世界"}', "世界"),
        (DAYS, '{"days": 7}', '{"days": 7}'),
        (NUMBERS, '{"answer": [1, 2]}', "[1,2]"),
        ('{"type":"array","items":{"$ref":"#"}}', '{"answer": [[[]]]}', "[[[]]]"),
        ('{"type":"number"}', '{"answer": 0.10000000000000000001}', "0.10000000000000000001"),
    ],
)
def test_finish_gives_the_answer(output, arguments, answer):
    run = turn(agent(finish_tool=True, output=output), f"finish {arguments}")
    assert (run.status, run.output) == (pb.RUN_STATUS_COMPLETED, answer)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (['finish {"days": "many"}'], ["invalid_arguments"]),
        (["look", 'finish {"days": 7}'], ["", "denied"]),
    ],
)
def test_finish_does_not_end_the_run_on_a_bad_or_unfounded_answer(calls, expected):
    run = turn(agent(finish_tool=True, output=DAYS), *calls)
    assert (run.has_ended, errors(run)) == (False, expected)


def test_there_is_no_finish_unless_it_is_asked_for():
    assert errors(turn(agent(), 'finish {"answer": "x"}')) == ["unknown_tool"]


def test_a_typed_answer_is_read_out_of_prose_with_no_second_request():
    log = agent(output=DAYS)
    assert choice.response_format(log.session) is None
    run = turn(log, text='Here:\n```json\n{"days": 7}\n```')
    assert (run.status, json.loads(run.output)) == (pb.RUN_STATUS_COMPLETED, {"days": 7})


@pytest.mark.parametrize(
    "reply", [{"text": "A week."}, {"text": '{"days": 7}', "finish_reason": "length"}]
)
def test_a_bad_answer_is_asked_for_again_under_the_schema(reply):
    log = agent(output=DAYS)
    assert not turn(log, **reply).has_ended
    assert choice.is_tool_free(log.session)
    assert choice.response_format(log.session)["json_schema"]["schema"] == json.loads(DAYS)
    assert turn(log, text='{"days":7}').status == pb.RUN_STATUS_COMPLETED


@pytest.mark.parametrize(
    ("output", "formats"),
    [(DAYS, ["json_schema", "json_object", None]), (NUMBERS, ["json_schema", None, None])],
)
def test_each_refused_format_gives_way_to_a_weaker_one(output, formats):
    log = started(output=output)
    for expected in formats:
        assert (choice.response_format(log.session) or {}).get("type") == expected
        log.append(pb.Event(model_failed=pb.ModelFailed(transient=True, bad_format=True)))


def test_an_answer_that_never_fits_stops_the_run():
    log = agent(output=DAYS)
    assert [turn(log, text='{"days": "x"}').has_ended for _ in range(4)] == [False] * 3 + [True]
    assert log.session.run.status == pb.RUN_STATUS_STOPPED


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (pb.ENDING_RETURNED, pb.RUN_STATUS_COMPLETED),
        (pb.ENDING_REFUSED, pb.RUN_STATUS_RUNNING),
        (pb.ENDING_RAISED, pb.RUN_STATUS_RUNNING),
        (pb.ENDING_UNAVAILABLE, pb.RUN_STATUS_FAILED),
    ],
)
def test_no_answer_completes_a_run_until_its_validator_has_passed_it(ending, status):
    log = agent(output=DAYS, output_validator="agent.output")
    outcome = pb.Outcome(ending=ending, error="invalid_output", cause="Use whole weeks.")
    run = turn(log, text='{"days": 3}', outcome=outcome)
    assert (run.status, run.calls) == (status, [])
    assert ("Use whole weeks." in last_message(log)) == (ending == pb.ENDING_REFUSED)
    assert b"agent.output" not in log.session.prompt.body(REQUEST)


def test_replay_reports_an_altered_output():
    log = agent()
    turn(log, "hand_over")
    events = log.events()
    events[-1].run_ended.output += "!"
    assert replay("session", events, len(events)).divergence
