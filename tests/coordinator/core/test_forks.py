"""Forks at awkward boundaries."""

import json

import pytest

from tests.coordinator.core.sessions import REQUEST, Log, written
from tests.coordinator.core.world import attempt, record, world_with
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.coordinator_pb2 import ForkSessionRequest
from toolrail_coordinator.core.asking import AskModel
from toolrail_coordinator.core.forks import ForkError, fork
from toolrail_coordinator.core.replay import replay


def forked(world, text="", **asked):
    """The world goes on as the fork."""
    started = pb.RunStarted(input=text)
    kept, own = fork("session", world.log.events(), ForkSessionRequest(**asked), started)
    world.log, world.checks_every_event = Log(each.SerializeToString() for each in kept), False
    for event in own:
        world.log.append(event)
    record(world)
    assert not replay("fork", world.log.events(), world.session.head).divergence
    return [
        each["content"] for each in json.loads(world.session.prompt.body(REQUEST))["messages"][1:]
    ]


def test_input_that_was_queued_and_never_answered_is_replaced():
    world = world_with("read")
    world.append(pb.Event(input_queued=pb.InputQueued(input=pb.RunStarted(input="Refund 500."))))
    attempt(world, pb.ENDING_RETURNED, result="ok")
    world.drive_to_the_end()
    assert forked(world, "Refund 5.", at=1) == ["Hello.", None, "ok", "Refund 5."]


def test_a_run_that_failed_goes_on_from_an_edited_result_whatever_came_later():
    world = world_with("read")
    attempt(world, pb.ENDING_RETURNED)
    world.append(pb.Event(model_failed=pb.ModelFailed(message="Down.")))
    record(world)
    world.start("Again.")
    assert forked(world, at=1, call=1, result="edited") == ["Hello.", None, "edited"]
    assert world.next == AskModel()


def test_an_edit_does_not_clear_the_doubt_about_a_write():
    world = world_with("write")
    attempt(world, pb.ENDING_TIMED_OUT)
    forked(world, at=1, call=1, result="It failed. Try again.")
    world.reply([written("write")])
    assert record(world).status == pb.RUN_STATUS_WAITING


def test_a_refused_finish_cannot_be_made_a_success():
    world = world_with("finish", finish_tool=True)
    record(world)
    with pytest.raises(ForkError, match="finish"):
        forked(world, at=1, call=1, result="ok")
