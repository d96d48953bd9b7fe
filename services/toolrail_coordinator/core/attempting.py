"""What a worker is given for one attempt."""

from toolrail.v1.transport_pb2 import Attempt
from toolrail_coordinator.core import files, results
from toolrail_coordinator.core.references import arguments_of
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session


def attempt_at(session: Session, call: Call, token: bytes, context: str | None) -> Attempt:
    """At the call's check, its tool or its hook, whichever it has come to."""
    attempt = Attempt(
        token=token,
        session_id=session.id,
        call=call.number,
        arguments=arguments_of(session, call),
        timeout_seconds=call.timeout_seconds,
        user=session.user,
        context=context,
        memory=session.memory(before=call),
        isolate=len(call.tries) > 1 and results.needs_isolation(call),
        is_check=call.is_checking,
    )
    if call.checkpoint:
        attempt.checkpoint, attempt.is_hook = call.checkpoint, bool(call.given_up)
    if session.files and not call.given_up:
        attempt.files.extend(files.taken_by(session, call.tool, attempt.arguments))
    return attempt
