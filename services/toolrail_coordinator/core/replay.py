"""Exact replay: the live loop's fold, fed from the log, with every recorded hash checked."""

from collections.abc import Iterable

from toolrail.v1.coordinator_pb2 import ReplaySessionResponse
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.messages import digest_of, text_of
from toolrail_coordinator.core.state import DamagedLogError, Session


def replay(session_id: str, events: Iterable[Event], head: int) -> ReplaySessionResponse:
    """`head` is the number of the last event that the session is known to have."""
    session, report = Session(session_id), ReplaySessionResponse()
    verified = 0
    try:
        for event in events:
            session.apply_stored(event)
            if event.HasField("model_requested"):
                request = event.model_requested
                if session.prompt.request_digest(request) != request.digest:
                    _diverge(
                        f"The prompt of step {len(session.run.replies) + 1}", session, verified
                    )
                report.prompts += 1
                verified = event.number
            elif event.HasField("results_clipped"):
                for clip in event.results_clipped.clips:
                    whole = session.calls[clip.call - 1].result
                    if clip.digest and whole and digest_of(text_of(whole)) != clip.digest:
                        _diverge(f"The result of call {clip.call}", session, verified)
            elif event.HasField("run_ended"):
                ended = event.run_ended
                output = ended.output if ended.HasField("output") else None
                if session.prompt.ending_digest(session.memory(), output) != ended.digest:
                    _diverge("The answer, a result or the memory at the end", session, verified)
                report.runs += 1
                report.output = session.run.output
                verified = event.number
        if session.head < head:
            raise DamagedLogError(f"Event {session.head + 1} is missing.")
    except DamagedLogError as error:
        report.divergence = str(error)
    report.events = session.head
    return report


def request_of_step(session_id: str, events: Iterable[Event], step: int) -> bytes | None:
    """The last request for the step at this place in the session, from 1."""
    session, replies, body = Session(session_id), 0, None
    for event in events:
        if (replies := replies + event.HasField("model_replied")) >= step:
            break
        session.apply_stored(event)
        if event.HasField("model_requested") and replies == step - 1:
            if session.prompt.request_digest(event.model_requested) != event.model_requested.digest:
                _diverge(f"The prompt of step {len(session.run.replies) + 1}", session, 0)
            body = session.prompt.body(event.model_requested)
    return body


def _diverge(what: str, session: Session, verified: int) -> None:
    raise DamagedLogError(
        f"{what} of run {len(session.runs)} is not what was recorded: something in events "
        f"{verified + 1} to {session.head} has been altered."
    )
