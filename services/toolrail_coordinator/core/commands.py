"""Events that come from outside a session's driver, through its inbox.

`is_news` is asked twice: to refuse the request, and again by the owner, because the session may
have moved on in between.
"""

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import people, restores
from toolrail_coordinator.core.runs import is_firm
from toolrail_coordinator.core.state import Session


def accept(session: Session, command: pb.Event, now: float) -> pb.Event | None:
    """The event to append. Input that has just missed the end of a run starts the next."""
    if command.HasField("input_queued") and session.run.has_ended:
        return pb.Event(run_started=command.input_queued.input)
    if command.HasField("restored"):
        return restores.notice(session.run)
    return command if is_news(session, command, now) else None


def is_news(session: Session, command: pb.Event, now: float) -> bool:
    """Whether the command still applies, and has not been applied."""
    match command.WhichOneof("kind"):
        case "input_queued":
            return True
        case "cancel_requested":
            cancel, run = command.cancel_requested, session.run
            if run.id != cancel.run_id or run.has_ended:
                return False
            if not cancel.call:
                return _goes_further(cancel, run.cancelled)
            call = session.find_call(cancel.call)
            return bool(call and not call.result and _goes_further(cancel, call.cancelled))
        case "child_reported":
            report = command.child_reported
            call = session.children.get(report.session_id)
            last = call.report if call and call.report else pb.ChildReported()
            return bool(call and not last.HasField("outcome") and report.head > last.head)
        case "approval_decided":
            call = session.find_call(command.approval_decided.call)
            return bool(call and call.is_pending and now < people.expiry(call))
        case "call_resolved":
            call = session.find_call(command.call_resolved.call)
            return bool(call and call in session.unknown_writes and not call.resolution)
        case "feedback_given":
            call = session.find_call(command.feedback_given.call)
            return bool(call and call.feedback != command.feedback_given)
        case "outcome_arrived_late":
            late = command.outcome_arrived_late
            call = session.find_call(late.call)
            return any(
                attempt.token == late.token
                and attempt.outcome
                and attempt.outcome.ending == pb.ENDING_LOST
                and not attempt.late_outcome
                for attempt in (call.attempts if call else ())
            )
        case _:
            return False


def _goes_further(cancel: pb.CancelRequested, earlier: pb.CancelRequested | None) -> bool:
    return not earlier or (is_firm(cancel) and not is_firm(earlier))
