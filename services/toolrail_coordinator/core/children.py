"""Sub-agents: what a child session may use, and what it tells its parent.

A parent never reads a child's log. The child posts a report to the parent's inbox whenever its
status changes, and again after a takeover, so the parent needs no task while its children work.
"""

import json

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import files
from toolrail_coordinator.core.repeats import identity, writes_in_doubt
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.state import Session


def allowance(session: Session) -> pb.Allowance:
    """An equal share, for the next child of the step, of what is neither used nor promised."""
    run, agent = session.run, session.agent
    unended = [call for call in run.step if call.is_sub_agent and not call.result]
    promised = [call.child.allowance for call in unended if call.child]
    shares = len(unended) - len(promised)
    calls = agent.max_calls - run.calls_used - sum(each.calls for each in promised)
    tokens = agent.max_run_tokens - run.tokens - sum(each.tokens for each in promised)
    return pb.Allowance(
        calls=max(calls // shares, 0),
        tokens=max(tokens // shares, 1) if agent.max_run_tokens else 0,
        depth=agent.max_depth - 1,
    )


def first_event(session: Session, call: Call) -> pb.RunStarted:
    """A child's run has its session's id."""
    assert call.child
    task = json.loads(call.made.arguments)["task"]
    return pb.RunStarted(
        run_id=call.child.child,
        agent=call.tool.name.removeprefix("agent:"),
        input=task,
        user=session.user,
        context_names=session.run.context_names,
        parent=pb.Parent(
            session_id=session.id,
            call=call.number,
            allowance=call.child.allowance,
            unknown_writes=_unknown_writes(session),
            files=files.named_in(session, task),
            restored=call.restored,
        ),
    )


def report(session: Session) -> pb.Event:
    run = session.run
    reported = pb.ChildReported(session_id=session.id, head=session.head, status=run.status)
    if run.status == pb.RUN_STATUS_WAITING:
        for call in run.pending:
            reported.pending.add(
                session_id=session.id, call=call.made, request=call.approval_request
            )
        reported.pending.extend(run.pending_below)
    elif run.has_ended:
        reported.outcome.CopyFrom(outcome := _outcome(session, run))
        reported.outcome.files.extend(files.named_in(session, outcome.result or outcome.cause))
        reported.calls = min(run.calls_used, run.started.parent.allowance.calls)
        reported.usage.CopyFrom(run.usage)
        inherited = run.started.parent.unknown_writes  # the parent may since have resolved these
        reported.unknown_writes.extend(e for e in _unknown_writes(session) if e not in inherited)
    return pb.Event(child_reported=reported)


def lost_report(session_id: str, head: int) -> pb.Event:
    """For a child whose log cannot be read."""
    reported = pb.ChildReported(
        session_id=session_id,
        head=head + 1,
        status=pb.RUN_STATUS_FAILED,
        outcome=_refusal("tool_failed", "The sub-agent failed, and what it had done is unknown."),
    )
    return pb.Event(child_reported=reported)


def _unknown_writes(session: Session) -> list[bytes]:
    """They pass up and down, so that no agent of the family repeats one unasked."""
    own = {identity(session, call) for call in writes_in_doubt(session)}
    return sorted(own | session.unknown_elsewhere)


def _outcome(session: Session, run: Run) -> pb.Outcome:
    if run.status == pb.RUN_STATUS_COMPLETED:
        is_json = bool(session.agent.output and not run.reason)
        return pb.Outcome(ending=pb.ENDING_RETURNED, result=run.output, is_json=is_json)
    acted = any(
        call.is_sub_agent or any(each.grant for each in call.attempts) for call in run.calls
    )
    caution = " It may have changed things: check before repeating its work." if acted else ""
    match run.status:
        case pb.RUN_STATUS_CANCELLED:
            return _refusal("cancelled", f"The sub-agent was cancelled.{caution}")
        case pb.RUN_STATUS_STOPPED:
            message = f"The sub-agent did not finish. {run.reason}{caution} It said: {run.output}"
            return _refusal("tool_failed", message)
        case _:  # the reason may quote the model server, which is for the log alone
            return _refusal("tool_failed", f"The sub-agent failed.{caution}")


def _refusal(error: str, message: str) -> pb.Outcome:
    return pb.Outcome(ending=pb.ENDING_REFUSED, error=error, cause=message)
