"""A session's state, as the API shows it."""

from toolrail.v1.coordinator_pb2 import CallView, RunView
from toolrail.v1.event_pb2 import ENDING_RETURNED, Outcome
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.state import Session


def run_view(session: Session, run: Run) -> RunView:
    view = RunView(
        id=run.id,
        session_id=session.id,
        status=run.status,
        input=run.started.input,
        output=run.output,
        reason=run.reason,
        steps=len(run.replies),
        usage=run.usage,
        pending_below=[
            CallView(
                session_id=each.session_id,
                call=each.call,
                pending=each.request.reason,
                approval_request=each.request,
            )
            for each in run.pending_below
        ],
    )
    for call in run.calls:  # a constructor would serialize and parse each result
        view.calls.add().CopyFrom(call_view(session, call))
    return view


def call_view(session: Session, call: Call) -> CallView:
    result = call.result
    attempts = [attempt.outcome or Outcome() for attempt in call.attempts]
    if result and call.succeeded and (not attempts or attempts[-1].ending != ENDING_RETURNED):
        attempts.append(result.outcome)  # of a built-in tool, a transcript or an edit
    view = CallView(
        session_id=session.id,
        call=call.made,
        checks=call.checks,
        checkpoint=call.checkpoint,
        hooks=[each.outcome or Outcome() for each in call.hooks],
        ended=result is not None,
        failure=result.failure if result and result.HasField("failure") else None,
        pending=call.approval_request.reason if call.approval_request and call.is_pending else None,
        approval_request=call.approval_request,
        approval=call.approval,
        resolution=call.resolution,
        feedback=call.feedback,
        child_session_id=call.child.child if call.child else None,
        late_outcomes=[each.late_outcome for each in call.attempts if each.late_outcome],
    )
    for outcome in attempts:
        view.attempts.add().CopyFrom(outcome)
    return view
