"""When a call must wait for a person, and for how long."""

import math
from dataclasses import replace

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_ASK_USER
from toolrail_coordinator.core import built_ins
from toolrail_coordinator.core.repeats import identity, writes_in_doubt
from toolrail_coordinator.core.runs import Call, Run, seconds
from toolrail_coordinator.core.state import Session

_LONGEST_SECONDS = 100 * 365 * 86400


def request(session: Session, call: Call, now: float) -> pb.Event | None:
    """What to ask before the call goes on, if anything. Its check comes first."""
    if call.approval_request or call.is_checking:
        return None
    if call.tool.built_in == BUILT_IN_ASK_USER:
        question = built_ins.question(call.made)
        asked = pb.ApprovalRequested(call=call.number, reason=question, is_question=True)
        return pb.Event(approval_requested=asked)

    wanted = call.checks[-1].approval if call.checks else None
    reasons = [each for each in (wanted and wanted.summary, _repeat(session, call)) if each]
    if session.run.restored and call.is_write:
        reasons.append(session.run.restored.warning)
    if not (reasons or call.tool.approval):
        return None
    reason = " ".join(reasons) or "The tool needs approval for every call."
    asked = pb.ApprovalRequested(call=call.number, reason=reason)
    if lasts := (wanted and wanted.seconds) or call.tool.approval_seconds:
        asked.expire_time.FromMicroseconds(int((now + min(lasts, _LONGEST_SECONDS)) * 1e6))
    return pb.Event(approval_requested=asked)


def expiry(call: Call) -> float:
    asked = call.approval_request
    return seconds(asked.expire_time) if asked and asked.HasField("expire_time") else math.inf


def next_expiry(run: Run) -> float:
    return min(map(expiry, run.pending), default=math.inf)


def lapse(run: Run, now: float) -> pb.Event | None:
    for call in run.pending:
        if expiry(call) <= now:
            return pb.Event(approval_decided=pb.ApprovalDecided(call=call.number, expired=True))
    return None


def _repeat(session: Session, call: Call) -> str | None:
    namesakes = [each for each in writes_in_doubt(session) if each.made.name == call.made.name]
    if not (namesakes or session.unknown_elsewhere):
        return None
    own = identity(session, call)
    for earlier in namesakes:
        # A pinned tool may since have changed its defaults, so both are read by today's.
        if identity(session, replace(earlier, tool=call.tool)) == own:
            fate = "took effect" if earlier.resolution else "may have taken effect"
            return f"It repeats call {earlier.number}, which was interrupted and {fate}."
    if own in session.unknown_elsewhere:
        return "It repeats a call of another session, which may have taken effect."
    return None
