"""The log that a fork starts with: a copy up to a step's boundary, perhaps with an edit.

No step is open at a boundary, so a fork inherits no call that could run and no approval.
"""

from collections.abc import Sequence

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_FINISH
from toolrail.v1.coordinator_pb2 import ForkSessionRequest
from toolrail_coordinator.core.repeats import identity, writes_in_doubt
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session, fold

# Each begins the work on the next step, which the fork does afresh.
_BEGINNINGS = frozenset(
    {
        "agent_pinned",
        "guard_fired",
        "history_summarised",
        "model_failed",
        "model_replied",
        "model_requested",
        "results_clipped",
    }
)


class ForkError(Exception):
    """The message says what to ask for instead."""


def fork(
    session_id: str, events: Sequence[pb.Event], asked: ForkSessionRequest, started: pb.RunStarted
) -> tuple[list[pb.Event], list[pb.Event]]:
    """The events that it keeps, which this may alter, and its own. `started` has any input."""
    kept = list(events[: _boundary(session_id, events, asked)])
    session = fold(session_id, kept)
    forked = pb.Forked(session_id=session_id, at=asked.at, context_names=started.context_names)
    forked.traceparent = started.traceparent
    if asked.HasField("result"):
        call = _editable(session, asked.call)
        if call in writes_in_doubt(session):  # whatever the model is told, it may have landed
            forked.unknown_writes.append(identity(session, call))
        _edit_result(kept, call.number, asked.result)

    own = [pb.Event(forked=forked)]
    if not started.input.strip():
        return kept, own
    if session.run.has_ended:
        own.append(pb.Event(run_started=started))
    elif not _replace_input(kept, started.input):
        own.append(pb.Event(input_queued=pb.InputQueued(input=started)))
    return kept, own


def _boundary(session_id: str, events: Sequence[pb.Event], asked: ForkSessionRequest) -> int:
    """How many events come before the model is next asked, once it has replied `at` times."""
    session, steps, boundary, at = Session(session_id), 0, None, asked.at
    for event in events:
        if event.HasField("run_started") and not asked.HasField("result"):
            boundary = None  # the last run was never answered, so this is the next step's
        elif steps == at and _begins_anew(event) and not session.run.step:
            boundary = boundary or session.head
        steps += event.HasField("model_replied")
        if steps > at:
            break
        session.apply_stored(event)
    if steps < at:
        raise ForkError(f"`at` is {at}, but the session has {steps} step(s).")
    if not boundary and session.run.step:
        raise ForkError(f"Step {at} has calls without a result. Fork at {at - 1}.")
    return boundary or session.head


def _begins_anew(event: pb.Event) -> bool:
    if event.HasField("run_ended"):
        return event.run_ended.status != pb.RUN_STATUS_COMPLETED
    return event.WhichOneof("kind") in _BEGINNINGS


def _editable(session: Session, number: int) -> Call:
    run, call = session.run, session.find_call(number)
    is_last = run.replies and any(each.number == number for each in run.replies[-1].calls)
    if not (call and is_last) or run.has_ended:
        raise ForkError(f"Call {number} is not of the last step kept, or it ended its run.")
    if call.tool.built_in == BUILT_IN_FINISH:
        raise ForkError(f"Call {number} is of `finish`, whose result is not the model's to read.")
    return call


def _edit_result(kept: list[pb.Event], call: int, result: str) -> None:
    event = next(each for each in kept if each.call_ended.call == call)
    ended, event.original = event.call_ended, ""
    ended.ClearField("failure")
    ended.outcome.ending, ended.outcome.result = pb.ENDING_RETURNED, result
    ended.outcome.is_json = False


def _replace_input(kept: list[pb.Event], text: str) -> bool:
    """The run's latest input, if no reply has been made in sight of it."""
    has_replied = False
    for event in reversed(kept):
        has_replied |= event.HasField("model_replied")
        if event.HasField("input_queued"):
            event.input_queued.input.input = text
            return True
        if has_replied and event.WhichOneof("kind") in ("input_delivered", "run_started"):
            return False
        if event.HasField("run_started"):
            event.run_started.input, event.original = text, ""
            return True
    return False
