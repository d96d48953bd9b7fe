"""A run that was under way when a backup was made may have gone on, in a log that is now lost.

So no write of its runs unasked. One that needed nothing more to start is `outcome_unknown`, and any
other waits for a person. Approving a call that was already waiting says that the run never got
past it, and ends the caution. A sub-agent that was about to start begins with the same caution.
"""

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.runs import OUTCOME_UNKNOWN, Call, Run

_WARNING = (
    "The database was restored from a backup during this run, and anything done since that backup "
    "is missing from the log. Approve only if this call has not been made or decided already."
)
_IN_DOUBT = (
    "The call was about to run when the system was backed up, and it has since been restored. It "
    "may or may not have taken effect. Do not repeat it: check what happened, or tell the user."
)


def notice(run: Run) -> pb.Event | None:
    if run.has_ended:
        return None
    in_doubt = [call.number for call in run.step if _may_have_run(call)]
    return pb.Event(restored=pb.Restored(warning=_WARNING, calls_in_doubt=in_doubt))


def give_up(run: Run) -> pb.Event | None:
    for call in run.step:
        if run.restored and call.number in run.restored.calls_in_doubt and not call.result:
            failure = pb.Failure(error=OUTCOME_UNKNOWN, message=_IN_DOUBT)
            outcome = pb.Outcome(ending=pb.ENDING_LOST, cause="the database was restored")
            ended = pb.CallEnded(call=call.number, outcome=outcome, failure=failure)
            return pb.Event(call_ended=ended)
    return None


def _may_have_run(call: Call) -> bool:
    """One with a go-ahead ends as after any crash. An idempotent one keeps its key."""
    if call.result or not call.needs_grant or call.tool.idempotent or call.tool.built_in:
        return False
    if call.open_attempt and call.open_attempt.grant:
        return False
    return call.has_leave
