"""Whether a log from outside is one that a coordinator can read, show and go on from."""

import json
from collections.abc import Mapping

from toolrail.files import File
from toolrail_coordinator.core.archives.documents import ArchiveError, SessionLog
from toolrail_coordinator.core.archives.from_transcript import holds_an_object
from toolrail_coordinator.core.archives.native import is_id
from toolrail_coordinator.core.archives.to_transcript import transcript
from toolrail_coordinator.core.repeats import identity
from toolrail_coordinator.core.replay import replay
from toolrail_coordinator.core.state import Session, fold
from toolrail_coordinator.core.views import run_view

_LONGEST_LABEL = 256
_LATEST_SECONDS = 2**37


def vet(log: SessionLog, contents: Mapping[str, bytes] | None = None) -> Session:
    """`contents` has the bytes of the files that came with it, by their SHA-256."""
    try:
        if not (problem := replay(log.id, log.events, len(log.events)).divergence):
            session = fold(log.id, log.events)
            if not (problem := _unfit(log, session) or _unfit_files(session, contents or {})):
                return session
    except Exception:  # the core trusts its logs, so a forged one can fail in any way
        problem = "Its events are not ones that a coordinator could have written."
    raise ArchiveError(f"Session {log.id} is damaged. {problem}")


def _unfit(log: SessionLog, session: Session) -> str:
    transcript(log.events)
    for run in session.runs:
        run_view(session, run)
        if not is_id(run.id) or run.status not in range(1, 7):
            return "A run has no valid id or status."
    if session.parent_id and not is_id(session.parent_id):
        return "Its parent has no valid id."
    if not all(holds_an_object(call.made.arguments) for call in session.calls):
        return "A call's arguments are not a JSON object."
    if [call.number for call in session.calls] != list(range(1, len(session.calls) + 1)):
        return "Its calls are not numbered in order."
    ended = [each.call_ended.call for each in log.events if each.HasField("call_ended")]
    if len(set(ended)) < len(ended):
        return "A call has two results."
    if not all(0 <= each.time.seconds < _LATEST_SECONDS for each in log.events):
        return "An event's time is out of range."
    for event in log.events:
        seeds = event.run_started.memory, event.input_queued.input.memory
        for value in (
            v for each in (*seeds, event.call_ended.outcome.memory) for v in each.values()
        ):
            json.loads(value or "null")
    for call in session.calls:
        json.loads(call.checkpoint or "null")
    for call in session.unknown_writes:
        identity(session, call)
    errors = (each.call_ended.failure.error for each in log.events)
    labels = [session.run.started.agent, session.user, *errors]
    if any(len(label) > _LONGEST_LABEL or "\0" in label for label in labels):
        return "A name or an error code is too long, or holds NUL."
    return ""


def _unfit_files(session: Session, contents: Mapping[str, bytes]) -> str:
    """Each must bring its bytes, or a forged log could claim another session's by their hash."""
    for file in session.files.values():
        if file.sha256 not in contents:
            return f"The bytes of {file.id[:100]} are missing."
        if File(contents[file.sha256], file.media_type, file.name).info != file:
            return f"The description of {file.id[:100]} has been altered."
    return ""
