"""Each guard, where it fires and where it just does not."""

import json

import pytest

from tests.coordinator.core.sessions import REQUEST, written
from tests.coordinator.core.world import attempt, record, world_with
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import choice
from toolrail_coordinator.core.asking import AskModel
from toolrail_coordinator.core.decide import alarm

A, B, C = 'read {"id":0}', 'read {"id":1.0}', "keyed_read"
BAD, POLL = "missing", "poll"


def step(world, *calls, result="same", ending=pb.ENDING_RETURNED, tokens=0, **outcome):
    """Gives the guard that has fired by the step's end, if any."""
    assert not world.session.run.guard, "it fired early"
    world.reply([written(*each.split()) for each in calls], tokens=tokens)
    while record(world).step:
        attempt(world, ending, result=result, **outcome)
    return world.session.run.guard and world.session.run.guard.guard


def after(steps, **limits):
    world = world_with(**limits)
    return [step(world, *each if isinstance(each, list) else [each]) for each in steps][-1]


@pytest.mark.parametrize(
    ("steps", "limits", "guard"),
    [
        ([A, B], {"max_steps": 2}, "max_steps"),
        ([A, B], {"max_steps": 3}, None),
        ([[A, B], C], {"max_calls": 2}, "max_calls"),
        ([[A, B]], {"max_calls": 2}, None),
        ([BAD, "nope", [BAD, BAD]], {"max_failed_steps": 3}, "max_failed_steps"),
        ([BAD, BAD, A, BAD, BAD], {"max_failed_steps": 3}, None),
        ([BAD, BAD, [BAD, A]], {"max_failed_steps": 3}, None),
        ([BAD] * 5, {}, None),
    ],
)
def test_steps_calls_and_failures_are_counted(steps, limits, guard):
    assert after(steps, **limits) == guard


@pytest.mark.parametrize(
    "steps",
    [
        [A, A, A],
        [B, A, "read", A],
        [A, B] * 3,
        [A, B, C] * 3,
        [[A, B], [B, A], [A, B]],
        [[A, BAD]] * 3,
        [[A, B], [A, C], [A, POLL]],
    ],
    ids=[
        "alone",
        "spelt otherwise",
        "two",
        "three",
        "any order",
        "beside a refusal",
        "beside others",
    ],
)
def test_the_same_calls_with_the_same_results_stop_the_run(steps):
    assert after(steps, max_repeats=3) == "max_repeats"


@pytest.mark.parametrize(
    "steps",
    [
        [A, A],
        [A, B, A, B, A],
        [A, B, A, C, A],
        [[A, A, A]],
        [A, A, B, A],
        [POLL] * 5,
        [POLL, A] * 4,
    ],
    ids=["twice", "short cycle", "progress", "one step", "news", "polled", "between polls"],
)
def test_repeating_with_reason_does_not(steps):
    assert after(steps, max_repeats=3) is None


def test_the_same_call_with_new_results_goes_on():
    world = world_with(max_repeats=3)
    assert not any(step(world, A, result=str(n // 2)) for n in range(6))


@pytest.mark.parametrize(("call", "guard"), [(POLL, None), ("approved_read", "max_failed_steps")])
def test_not_ready_is_no_failure_for_a_polled_tool(call, guard):
    world = world_with(max_failed_steps=1)
    world.reply([written(call)])
    record(world)
    world.command(pb.Event(approval_decided=pb.ApprovalDecided(call=1, approved=True)))
    attempt(world, pb.ENDING_REFUSED, transient=True)
    assert (record(world).guard or pb.GuardFired()).guard == (guard or "")


def test_new_input_starts_the_counts_afresh():
    world = world_with(max_repeats=3, max_failed_steps=3)
    step(world, BAD), step(world, BAD)
    world.append(pb.Event(input_queued=pb.InputQueued(input=pb.RunStarted(input="Try again."))))
    record(world)
    assert not step(world, BAD)


@pytest.mark.parametrize(("tokens", "guard"), [(50, "max_run_tokens"), (49, None)])
def test_tokens_add_up(tokens, guard):
    world = world_with(max_run_tokens=100)
    step(world, A, tokens=50)
    assert step(world, B, tokens=tokens) == guard


@pytest.mark.parametrize(("now", "guard"), [(100, "max_seconds"), (99, None)])
def test_time_runs_out(now, guard):
    world = world_with(max_seconds=100)
    step(world, A)
    assert alarm(world.session, 0) == 100
    world.log.now = now
    assert (record(world).guard or pb.GuardFired()).guard == (guard or "")


def test_time_spent_waiting_for_a_person_is_not_counted():
    world = world_with("approved_write", max_seconds=100)
    world.log.now = 10
    record(world)
    world.log.now = 1_000_010
    world.drive_to_the_end()
    assert world.session.run.status == pb.RUN_STATUS_COMPLETED


def test_time_withdraws_calls_and_lets_a_started_write_finish():
    world = world_with("keyed_write", 'keyed_read {"id":1.0}', "write", max_seconds=100)
    writing, reading = world.wanted()
    world.send(writing), world.ask_for_go_ahead(writing), world.send(reading)
    world.log.now = 100
    record(world)
    world.finish(reading, pb.ENDING_STOPPED)
    world.finish(writing, pb.ENDING_RETURNED)
    run = record(world)
    assert [call.result.failure.error for call in run.calls] == ["", "cancelled", "cancelled"]
    assert run.guard.guard == "max_seconds"


def test_a_stopped_run_gets_one_last_reply_whose_calls_do_not_run():
    world = world_with(max_steps=1)
    step(world, A)
    assert world.next == AskModel() and choice.is_tool_free(world.session)
    last = json.loads(world.session.prompt.body(REQUEST))["messages"][-1]["content"]
    assert "max_steps" in last and "missing" in last
    world.reply([written("write")], "I found A, and not B.")
    run = record(world)
    assert (run.status, run.output) == (pb.RUN_STATUS_STOPPED, "I found A, and not B.")
    assert len(run.calls) == 1 and "max_steps" in run.reason
    assert "write" in run.replies[-1].repairs[0]


@pytest.mark.parametrize("earlier", ["So far.", ""])
@pytest.mark.parametrize("model", ["down", "slow", "silent"])
def test_without_a_last_reply_the_output_is_the_last_text_or_the_reason(earlier, model):
    world = world_with(max_steps=1, max_seconds=100)
    world.reply([written(BAD)], earlier)
    record(world)
    if model == "down":
        world.append(pb.Event(model_failed=pb.ModelFailed(message="Down.")))
    elif model == "slow":
        world.log.now = 200
    else:
        world.reply([], "<think>Hm.</think>\n")
    run = record(world)
    assert (run.status, run.output) == (pb.RUN_STATUS_STOPPED, earlier or run.reason)


def queue_input(world, **options):
    queued = pb.InputQueued(input=pb.RunStarted(input="Try B."), **options)
    world.append(pb.Event(input_queued=queued))
    return record(world)


@pytest.mark.parametrize(("limit", "goes_on"), [("max_failed_steps", True), ("max_steps", False)])
def test_input_during_the_last_reply_lifts_only_a_guard_that_it_resets(limit, goes_on):
    world = world_with(**{limit: 1})
    assert step(world, BAD) == limit
    assert (queue_input(world).guard is None) == goes_on


def test_input_does_not_undo_a_hand_over():
    world = world_with("hand_over")
    queue_input(world)
    attempt(world, pb.ENDING_RETURNED, result="Over to them.")
    run = record(world)
    assert (run.status, run.output) == (pb.RUN_STATUS_COMPLETED, "Over to them.")
    assert b"Try B." in world.session.prompt.body(REQUEST)


def test_an_interruption_stops_the_retries_of_a_write():
    world = world_with("idempotent_write")
    call = attempt(world, pb.ENDING_RAISED, transient=True)
    queue_input(world, interrupts=True)
    assert len(call.attempts) == 1 and "partly" in call.result.failure.message
