"""The limits that stop a run which is getting nowhere. A limit of 0 is no limit."""

import math
from collections.abc import Iterator

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.repeats import repeated_calls
from toolrail_coordinator.core.runs import Call, Run, Step, seconds
from toolrail_coordinator.core.state import Session

LAST_REPLY_SECONDS = (5, 120)
"""The last reply may overrun `max_seconds` by as much again, within these bounds."""

_LAST_REPLY = (
    "[Note from the system] The work on this request has been stopped. {reason} You have no tools "
    "for this reply. Tell the user what you found out or did, and what is still missing."
)


def fire(session: Session, now: float) -> pb.Event | None:
    """Asked between steps. Until a run's first request, the pinned limits may be another's."""
    if session.run.is_under_way and not session.run.guard:
        for guard, reason in _reached(session, now):
            fired = pb.GuardFired(
                guard=guard, reason=reason, text=_LAST_REPLY.format(reason=reason)
            )
            return pb.Event(guard_fired=fired)
    return None


def is_lifted_by_input(run: Run) -> bool:
    return bool(run.guard and run.guard.guard in ("max_failed_steps", "max_repeats"))


def deadline(session: Session) -> float:
    """When the run is out of time, unless it waits for a person before then."""
    run = session.run
    if not (session.pinned and (allowed := session.agent.max_seconds)):
        return math.inf
    if run.guard:
        least, most = LAST_REPLY_SECONDS
        allowed += min(max(allowed, least), most)
    return seconds(run.began) + run.seconds_waited + allowed


def _reached(session: Session, now: float) -> Iterator[tuple[str, str]]:
    """The more telling reasons come first."""
    run, agent = session.run, session.agent
    if deadline(session) <= now:
        yield "max_seconds", f"The run reached max_seconds ({agent.max_seconds:g})."
    if 0 < (most := agent.max_failed_steps) <= len(run.recent) and all(
        map(_has_failed, reversed(run.recent[-most:]))
    ):
        yield "max_failed_steps", f"{most} step(s) in a row failed (max_failed_steps)."
    if repeated := repeated_calls(session, agent.max_repeats):
        names = ", ".join(dict.fromkeys(call.made.name[:64] for call in repeated))
        yield (
            "max_repeats",
            f"Repeated calls of {names} gave the same results {agent.max_repeats} times "
            "(max_repeats).",
        )
    if run.calls_used > agent.max_calls:
        yield "max_calls", f"The run reached max_calls ({agent.max_calls})."
    if len(run.replies) >= agent.max_steps:
        yield "max_steps", f"The run reached max_steps ({agent.max_steps})."
    if 0 < agent.max_run_tokens <= run.tokens:
        yield "max_run_tokens", f"The run reached max_run_tokens ({agent.max_run_tokens:,})."


def _has_failed(step: Step) -> bool:
    return bool(step.correction) or all(map(_is_failure, step.calls))


def _is_failure(call: Call) -> bool:
    """A cancel is not the model's doing, and "not ready yet" is what polling expects."""
    if call.made.HasField("refusal"):
        return True
    if call.succeeded or not call.result or call.cancelled:
        return False
    is_not_ready = call.result.outcome.ending == pb.ENDING_REFUSED and call.result.outcome.transient
    return not (call.tool.polled and is_not_ready)
