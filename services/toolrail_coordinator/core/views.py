"""A session's state, as the API shows it."""

from toolrail.v1.coordinator_pb2 import CallView, RunView
from toolrail.v1.event_pb2 import Outcome, Usage
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.state import Session


def run_view(session: Session, run: Run) -> RunView:
    usages = [reply.usage for reply in run.replies]
    return RunView(
        id=run.id,
        session_id=session.id,
        status=run.status,
        input=run.started.input,
        output=run.output,
        reason=run.reason,
        steps=len(run.replies),
        calls=[call_view(session, call) for call in run.calls],
        usage=Usage(
            prompt_tokens=sum(usage.prompt_tokens for usage in usages),
            completion_tokens=sum(usage.completion_tokens for usage in usages),
            cached_tokens=sum(usage.cached_tokens for usage in usages),
        ),
    )


def call_view(session: Session, call: Call) -> CallView:
    result = call.result
    attempts = [attempt.outcome or Outcome() for attempt in call.attempts]
    if result and call.tool.built_in and call.succeeded:
        attempts = [result.outcome]
    return CallView(
        session_id=session.id,
        call=call.made,
        attempts=attempts,
        checks=call.checks,
        ended=result is not None,
        failure=result.failure if result and result.HasField("failure") else None,
        pending=call.approval_request.reason if call.approval_request and call.is_pending else None,
        approval_request=call.approval_request,
        approval=call.approval,
        resolution=call.resolution,
        late_outcomes=[each.late_outcome for each in call.attempts if each.late_outcome],
    )
