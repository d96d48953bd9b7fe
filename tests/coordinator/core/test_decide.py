"""Particular turns of the loop that generated sessions seldom reach or cannot judge."""

import pytest

from tests.coordinator.core.sessions import Log, pinned, started, write, written
from tests.coordinator.core.world import attempt, record, world_with
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Agent
from toolrail_coordinator.core import built_ins, children, people, restores, results
from toolrail_coordinator.core.asking import MODEL_TRIES, AskModel
from toolrail_coordinator.core.decide import Record
from toolrail_coordinator.core.replay import replay


def test_calls_that_cannot_conflict_run_together():
    world = world_with('keyed_write {"id":0}', 'keyed_write {"id":1.0}', "keyed_read", "read")
    assert [call.number for call in world.wanted()] == [1, 2]


def test_a_pending_call_holds_up_only_the_calls_that_it_conflicts_with():
    world = world_with("approved_write", "keyed_read", 'keyed_read {"id":1.0}')
    record(world)
    assert attempt(world, pb.ENDING_RETURNED).number == 3
    record(world)
    assert world.session.run.status == pb.RUN_STATUS_WAITING


def test_after_a_restore_an_approval_does_not_vouch_for_a_write_that_it_never_held_up():
    world = world_with("approved_write", 'approved_write {"id":1.0}', 'keyed_write {"id":1.0}')
    world.append(restores.notice(record(world)))
    for call, approved in ((1, True), (2, False)):  # the second, and so the third, had been made
        world.command(pb.Event(approval_decided=pb.ApprovalDecided(call=call, approved=approved)))
    (pending,) = record(world).pending
    assert pending.number == 3 and "restored" in pending.approval_request.reason


@pytest.mark.parametrize(
    ("order", "waits"),
    [
        ("sent restored", True),
        ("approved restored sent", True),
        ("restored approved sent", False),  # the person was warned
    ],
)
def test_a_sub_agent_that_may_have_started_since_a_backup_asks_before_it_writes(order, waits):
    parent, child = started(built_ins.sub_agent(Agent(name="hand")), max_depth=2), Log()
    (call,) = parent.reply(written("hand", '{"task":"Pay."}'))
    events = {
        "sent": pb.Event(attempt_sent=pb.AttemptSent(call=1, child="child")),
        "approved": pb.Event(approval_decided=pb.ApprovalDecided(call=1, approved=True)),
    }
    for each in order.split():
        parent.append(events.get(each) or restores.notice(parent.session.run))
    child.append(pb.Event(run_started=children.first_event(parent.session, call)))
    child.append(pb.Event(agent_pinned=pinned([write("pay")])))
    asked = people.request(child.session, child.reply(written("pay"))[0], 0)
    assert bool(asked and "restored" in asked.approval_requested.reason) == waits


@pytest.mark.parametrize("tool", ["read", "idempotent_write"])
def test_a_repeatable_call_uses_all_its_retries_and_backs_off(tool):
    world = world_with(tool)
    backoffs = []
    while world.wanted():
        backoffs.append(results.backoff_seconds(world.wanted()[0]))
        attempt(world, pb.ENDING_RAISED, transient=True)
    assert backoffs == pytest.approx([0, 0.1, 0.3])


def test_a_bystander_retries_for_free_then_isolated_and_not_for_ever():
    world = world_with("read")
    isolated = []
    while world.wanted():
        call = attempt(world, pb.ENDING_DISPLACED)
        isolated.append(results.needs_isolation(call))
    assert isolated.index(True) + 1 == results.DISPLACEMENTS_BEFORE_ISOLATION
    assert len(call.attempts) == results.MOST_FREE_RETRIES + 1
    assert call.result.failure.error == "unavailable"


def test_a_write_that_raised_is_not_said_to_have_changed_nothing_when_its_retry_is_cancelled():
    world = world_with("idempotent_write")
    call = attempt(world, pb.ENDING_RAISED, transient=True)
    world.command(pb.Event(cancel_requested=pb.CancelRequested(run_id=world.session.run.id)))
    record(world)
    assert "may have partly taken effect" in call.result.failure.message


@pytest.mark.parametrize(("applied", "waits"), [(None, True), (True, True), (False, False)])
def test_a_repeat_of_an_unknown_write_waits_unless_that_took_no_effect(applied, waits):
    world = world_with("write")
    attempt(world, pb.ENDING_TIMED_OUT)
    world.drive_to_the_end()
    if applied is not None:
        world.command(pb.Event(call_resolved=pb.CallResolved(call=1, applied=applied)))
    world.start("Again.")
    record(world)
    assert len(world.logged("note_added")) == (applied is not None)
    world.reply([written("write", '{"id":0}')])
    record(world)
    assert (world.session.run.status == pb.RUN_STATUS_WAITING) == waits


def test_a_call_sees_the_memory_of_earlier_calls_only():
    world = world_with("read", "read", "read")
    first, second, third = world.wanted()
    attempt(world, pb.ENDING_RETURNED, third, memory={"a": "3"})
    attempt(world, pb.ENDING_RETURNED, first, memory={"a": "1"})
    assert world.session.memory(before=second) == {"a": "1"}
    assert world.session.memory() == {"a": "3"}


def test_the_model_is_asked_again_with_backoff_until_the_run_fails():
    world, waits = world_with(), []
    while isinstance(world.next, AskModel):
        waits.append(world.next.after_seconds)
        world.append(pb.Event(model_failed=pb.ModelFailed(message="Down.", transient=True)))
    record(world)
    assert waits == [0, 0, 0.5, 1.5, 3.5, 7.5][:MODEL_TRIES]
    assert (world.session.run.status, world.session.run.reason) == (pb.RUN_STATUS_FAILED, "Down.")


@pytest.mark.parametrize(("seconds", "is_obeyed"), [(30, True), (3600, False)])
def test_retry_after_is_obeyed_within_reason(seconds, is_obeyed):
    world = world_with()
    world.append(pb.Event(model_failed=pb.ModelFailed(transient=True, retry_after_seconds=seconds)))
    assert (world.next == AskModel(seconds)) == is_obeyed
    assert isinstance(world.next, Record) != is_obeyed


def test_replay_reports_any_missing_event():
    world = world_with("write")
    world.drive_to_the_end()
    events = world.log.events()
    for place in range(len(events)):
        report = replay("session", events[:place] + events[place + 1 :], len(events))
        assert report.divergence == f"Event {place + 1} is missing."


def test_replay_reports_altered_memory():
    world = world_with("read")
    attempt(world, pb.ENDING_RETURNED, memory={"a": "1"})
    world.drive_to_the_end()
    events = world.log.events()
    next(each for each in events if each.HasField("call_ended")).call_ended.outcome.memory["a"] = (
        "2"
    )
    assert "memory" in replay("session", events, len(events)).divergence


@pytest.mark.parametrize(
    ("kept", "event"),
    [
        (0, pb.Event(model_requested=pb.ModelRequested())),
        (4, pb.Event()),
        (4, pb.Event(call_ended=pb.CallEnded(call=0))),
        (4, pb.Event(call_ended=pb.CallEnded(call=2))),
        (4, pb.Event(attempt_granted=pb.AttemptGranted(call=1))),
    ],
)
def test_replay_reports_an_event_that_no_coordinator_could_have_written(kept, event):
    event.number = kept + 1
    events = [*world_with("read").log.events()[:kept], event]
    assert "does not fit" in replay("session", events, len(events)).divergence
