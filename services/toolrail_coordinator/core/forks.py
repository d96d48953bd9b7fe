"""The log that a fork starts with: a copy up to a step's boundary, perhaps with an edit.

No step is open at a boundary, so a fork inherits no call that could run and no approval.
"""

from collections.abc import Sequence

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.coordinator_pb2 import ForkSessionRequest
from toolrail_coordinator.core.state import Session

# Each begins the work on the next step, which the fork does afresh.
_BEGINNINGS = frozenset(
    {
        "agent_pinned",
        "guard_fired",
        "history_summarised",
        "model_replied",
        "model_requested",
        "results_clipped",
    }
)


class ForkError(Exception):
    """The message says what to ask for instead."""


def history(
    session_id: str, events: Sequence[pb.Event], asked: ForkSessionRequest
) -> list[pb.Event]:
    """This alters `events`."""
    kept = list(events[: _boundary(session_id, events, asked.at)])
    if asked.HasField("result"):
        _edit_result(kept, asked.call, asked.result)
    return kept


def with_input(kept: list[pb.Event], session: Session, started: pb.RunStarted) -> list[pb.Event]:
    """The events that give the fork new input, which replaces any that has had no reply yet."""
    if session.run.has_ended:
        return [pb.Event(run_started=started)]
    if session.run.replies:
        return [pb.Event(input_queued=pb.InputQueued(input=started))]
    first = next(each for each in reversed(kept) if each.HasField("run_started"))
    first.run_started.input, first.original = started.input, ""
    return []


def _boundary(session_id: str, events: Sequence[pb.Event], at: int) -> int:
    """How many events come before the model is next asked, once it has replied `at` times."""
    session, steps, boundary = Session(session_id), 0, None
    for event in events:
        kind = event.WhichOneof("kind")
        if kind == "run_started":  # the last run was never answered, so this is the next step's
            boundary = None
        elif steps == at and kind in _BEGINNINGS and not session.run.step:
            boundary = boundary or session.head
        steps += kind == "model_replied"
        if steps > at:
            break
        session.apply_stored(event)
    if steps < at:
        raise ForkError(f"`at` is {at}, but the session has {steps} step(s).")
    if not boundary and session.run.step:
        raise ForkError(f"Step {at} has calls without a result. Fork at {at - 1}.")
    return boundary or session.head


def _edit_result(kept: list[pb.Event], call: int, result: str) -> None:
    for event in reversed(kept):
        if event.WhichOneof("kind") in ("model_replied", "run_ended", "answer_submitted"):
            break
        if event.HasField("call_ended") and event.call_ended.call == call:
            ended = event.call_ended
            ended.ClearField("failure")
            ended.outcome.ending, ended.outcome.result = pb.ENDING_RETURNED, result
            ended.outcome.is_json, event.original = False, ""
            return
    raise ForkError(f"Call {call} is not of the last step kept, or its run has ended. Change `at`.")
