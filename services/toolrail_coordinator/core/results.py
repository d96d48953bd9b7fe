"""From what became of an attempt to what happens to its call: another attempt, or its result."""

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_ASK_USER, BUILT_IN_FINISH
from toolrail_coordinator.core.runs import OUTCOME_UNKNOWN, Attempt, Call

DISPLACEMENTS_BEFORE_ISOLATION = 4
MOST_FREE_RETRIES = 20
HOOK_TRIES = 3

# The call itself was not at fault, so these do not count against its retries.
_BLAMELESS = frozenset({pb.ENDING_NOT_STARTED, pb.ENDING_DISPLACED, pb.ENDING_EVICTED})
# The tool had the last word, so it is known whether a write took effect.
_CONCLUSIVE = frozenset({pb.ENDING_RETURNED, pb.ENDING_REFUSED, pb.ENDING_INVALID_OUTPUT})
# The tool may have been cut off at any line.
_INTERRUPTED = frozenset(
    {
        pb.ENDING_TIMED_OUT,
        pb.ENDING_CRASHED,
        pb.ENDING_STOPPED,
        pb.ENDING_LOST,
        pb.ENDING_UNAVAILABLE,
        pb.ENDING_DISPLACED,
        pb.ENDING_EVICTED,
    }
)


def send(call: Call, token: bytes) -> pb.Event:
    """Open the call's next attempt."""
    if call.given_up:
        return pb.Event(hook_sent=pb.HookSent(call=call.number, token=token))
    return pb.Event(attempt_sent=pb.AttemptSent(call=call.number, token=token))


def save(call: Call, token: bytes, value: str) -> pb.Event | None:
    """A checkpoint, if it is news and comes from the tool's open attempt."""
    attempt = call.open_attempt
    if not attempt or attempt.token != token or call.given_up or call.checkpoint == value:
        return None
    return pb.Event(checkpoint_saved=pb.CheckpointSaved(call=call.number, value=value))


def grant(call: Call, worker: str, nonce: bytes) -> pb.Event | None:
    """The go-ahead for a write's open attempt, unless it has had its one."""
    attempt = call.open_attempt
    if attempt is None or attempt.grant or call.cancelled or call.given_up:
        return None
    granted = pb.AttemptGranted(call=call.number, worker=worker, nonce=nonce)
    return pb.Event(attempt_granted=granted)


def settle(call: Call, outcome: pb.Outcome) -> pb.Event:
    """End the call's open attempt with this outcome, or the call if it could not get one."""
    if call.given_up:
        return pb.Event(hook_ended=pb.HookEnded(call=call.number, outcome=outcome))
    if outcome.ending == pb.ENDING_RETURNED:
        if call.is_checking:
            return pb.Event(check_passed=pb.CheckPassed(call=call.number, outcome=outcome))
        ended = pb.Event()
        ended.call_ended.call = call.number
        ended.call_ended.outcome.CopyFrom(outcome)  # a constructor would serialize and parse it
        return ended
    attempt = call.open_attempt
    if attempt and _gets_another_attempt(call, attempt, outcome):
        return pb.Event(attempt_failed=pb.AttemptFailed(call=call.number, outcome=outcome))
    if call.needs_hook and not _had_last_word(outcome):
        return pb.Event(call_given_up=pb.CallGivenUp(call=call.number, outcome=outcome))
    return _fail(call, outcome, _failure(call, outcome))


def without_running(call: Call) -> pb.Event | None:
    """The result of a call that has no open attempt and must not get one."""
    if call.given_up:
        return None if _hook_gets_an_attempt(call) else _after_hook(call, call.given_up)
    if call.made.HasField("refusal"):
        return _fail(call, None, call.made.refusal)
    if call.approval and not call.approval.approved:
        return _fail(call, None, pb.Failure(error="denied", message=_denial(call.approval)))
    if call.approval and call.tool.built_in == BUILT_IN_ASK_USER:
        return settle(call, pb.Outcome(ending=pb.ENDING_RETURNED, result=call.approval.answer))
    if call.cancelled and call.needs_hook:
        return pb.Event(call_given_up=pb.CallGivenUp(call=call.number))
    if call.cancelled:
        return _fail(call, None, _failure(call, pb.Outcome(ending=pb.ENDING_STOPPED)))
    if call.tool.built_in == BUILT_IN_FINISH:
        return settle(call, pb.Outcome(ending=pb.ENDING_RETURNED, result="Received."))
    return None


def job_goes_on(call: Call) -> bool:
    """Between two attempts, whether it has work elsewhere that the next will resume or stop."""
    if call.result or not call.needs_hook:
        return False
    return not call.given_up or _hook_gets_an_attempt(call)


def backoff_seconds(call: Call) -> float:
    """How long to wait before the call's next attempt."""
    if not call.tries or _ending(call.tries[-1]) in _BLAMELESS:
        return 0
    return min(0.1 * 3.0 ** min(_charged(call) - 1, 10), 10)


def least_wait_seconds(call: Call) -> float:
    """What the tool asked for, which no jitter may shorten."""
    outcome = call.attempts[-1].outcome if call.attempts else None
    return outcome.retry_after_seconds if outcome else 0


def needs_isolation(call: Call) -> bool:
    """Whether the call is too often near a dying shared process to be given another."""
    endings = [_ending(attempt) for attempt in call.tries]
    displaced = endings.count(pb.ENDING_DISPLACED)
    return pb.ENDING_EVICTED in endings or displaced >= DISPLACEMENTS_BEFORE_ISOLATION


def tool_is_healthy(outcome: pb.Outcome) -> bool | None:
    """What a call's last outcome tells the tool's breaker, if anything."""
    if outcome.ending in (pb.ENDING_TIMED_OUT, pb.ENDING_CRASHED, pb.ENDING_RAISED):
        return False
    return not outcome.transient if outcome.ending in _CONCLUSIVE else None


def describe_resolution(call: Call) -> str:
    assert call.resolution
    fate = "did take effect. Do not repeat it" if call.resolution.applied else "did not take effect"
    return (
        f"[Note from an operator] The call {call.made.name}({call.made.arguments}), whose outcome "
        f"was unknown, {fate}. {call.resolution.note}"
    ).rstrip()


def _denial(decision: pb.ApprovalDecided) -> str:
    if decision.expired:
        return "Nobody approved this call in time, so it did not run. Tell the user."
    why = f": {decision.reason.rstrip('.')}" if decision.reason else ""
    return f"A person denied this call{why}. Do not repeat it."


def _gets_another_attempt(call: Call, attempt: Attempt, outcome: pb.Outcome) -> bool:
    if call.cancelled or outcome.retry_after_seconds > call.tool.timeout_seconds:
        return False
    may_have_run = attempt.grant and outcome.ending != pb.ENDING_NOT_STARTED
    if call.is_write and may_have_run and not call.tool.idempotent:
        return False
    if outcome.ending in _BLAMELESS:
        return len(call.attempts) - _charged(call) <= MOST_FREE_RETRIES
    transient = outcome.transient or outcome.ending in (pb.ENDING_CRASHED, pb.ENDING_LOST)
    return transient and _charged(call) < call.tool.retries


def _hook_gets_an_attempt(call: Call) -> bool:
    if not (call.hooks and (last := call.hooks[-1].outcome)):
        return True
    if last.ending in _BLAMELESS:
        return len(call.hooks) - _charged(call) <= MOST_FREE_RETRIES
    transient = last.ending in (pb.ENDING_CRASHED, pb.ENDING_LOST, pb.ENDING_UNAVAILABLE)
    return (transient or last.transient) and _charged(call) < HOOK_TRIES


def _after_hook(call: Call, given_up: pb.CallGivenUp) -> pb.Event:
    """The failure that the call would have had anyway: stopping a job does not undo it."""
    outcome = pb.Outcome(ending=pb.ENDING_STOPPED)
    outcome.MergeFrom(given_up.outcome)
    outcome.ClearField("progress")  # watchers have had it
    failure = _failure(call, outcome)
    if _ending(call.hooks[-1]) != pb.ENDING_RETURNED:
        failure.message += " Work that it started elsewhere could not be stopped, and may go on."
    return _fail(call, outcome if given_up.HasField("outcome") else None, failure)


def _had_last_word(outcome: pb.Outcome) -> bool:
    return outcome.ending in _CONCLUSIVE and not outcome.transient


def _charged(call: Call) -> int:
    return sum(bool(each.outcome) and _ending(each) not in _BLAMELESS for each in call.tries)


def _ending(attempt: Attempt) -> pb.Ending.ValueType:
    return attempt.outcome.ending if attempt.outcome else pb.ENDING_UNSPECIFIED


def _in_doubt(call: Call, outcome: pb.Outcome) -> list[pb.Outcome]:
    """The outcomes of a write's attempts that had a go-ahead, unless this one settles them all."""
    if _had_last_word(outcome):
        return []
    return [attempt.outcome or outcome for attempt in reversed(call.attempts) if attempt.grant]


def _failure(call: Call, outcome: pb.Outcome) -> pb.Failure:
    in_doubt = _in_doubt(call, outcome)
    if interruption := next((each for each in in_doubt if each.ending in _INTERRUPTED), None):
        message = (
            f"The call was interrupted ({interruption.cause}) and may or may not have taken "
            "effect. Do not repeat it: check what happened, or tell the user."
        )
        return pb.Failure(error=OUTCOME_UNKNOWN, message=message)
    # A write that raised may have got halfway, even if its retry never started.
    outcome = next((each for each in in_doubt if each.ending == pb.ENDING_RAISED), outcome)

    match outcome.ending:
        case pb.ENDING_REFUSED:
            error, retryable, message = outcome.error, outcome.transient, outcome.cause
        case pb.ENDING_RAISED:
            error, retryable = "tool_failed", outcome.transient and not call.is_write
            advice = "Try another way, or tell the user."
            if call.is_write:
                advice = "It may have partly taken effect: check before repeating it."
            message = f"The tool failed with an internal error. {advice}"
        case pb.ENDING_INVALID_OUTPUT:
            error, retryable = "invalid_output", False
            advice = "It did run, so do not repeat it." if call.is_write else "Try another way."
            message = f"The tool's result could not be used ({outcome.cause}). {advice}"
        case _ if call.cancelled and call.cancelled.cause:
            error, retryable = "cancelled", True
            message = f"The call was withdrawn ({call.cancelled.cause}) and changed nothing."
        case _ if call.cancelled:
            error, retryable = "cancelled", False
            message = "The call was cancelled and changed nothing. Go on without it."
        case pb.ENDING_TIMED_OUT:
            error, retryable = "timeout", True
            message = f"The call was stopped ({outcome.cause}). Ask for less, or try another way."
        case pb.ENDING_CRASHED | pb.ENDING_LOST:
            error, retryable = "crashed", outcome.ending == pb.ENDING_LOST
            message = f"The tool crashed ({outcome.cause}). Try another way, or tell the user."
        case _:
            error, retryable = "unavailable", True
            message = f"The tool is unavailable ({outcome.cause}). Try later, or tell the user."
    return pb.Failure(error=error, message=message, retryable=retryable)


def _fail(call: Call, outcome: pb.Outcome | None, failure: pb.Failure) -> pb.Event:
    return pb.Event(call_ended=pb.CallEnded(call=call.number, outcome=outcome, failure=failure))
