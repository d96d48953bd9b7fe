"""Stats and feedback. They need only Postgres, but for feedback on a run under way."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp
from grpc import StatusCode

from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import stats_pb2 as api
from toolrail_coordinator.api.access import request_key
from toolrail_coordinator.api.deleting import DeletingService
from toolrail_coordinator.api.reading import find_call
from toolrail_coordinator.api.refusals import RefusalError, check_labels, invalid
from toolrail_coordinator.core.commands import is_news
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.stats.figures import figures
from toolrail_coordinator.store import stats
from toolrail_coordinator.store.log import stamp

DEFAULT_WINDOW = timedelta(days=1)
MAX_NOTE_CHARACTERS = 10_000


class MeasuringService(DeletingService):
    async def get_stats(self, tenant: str, request: api.GetStatsRequest) -> api.GetStatsResponse:
        check_labels(agent=request.agent, tool=request.tool)
        start, end = _window(request)
        await stats.catch_up(self._database, tenant)
        sums = await stats.sums(self._database, tenant, start, end, request.agent)
        response = await asyncio.to_thread(figures, sums, request.tool)
        response.start_time.FromDatetime(start)
        response.end_time.FromDatetime(end)
        return response

    async def record_feedback(
        self, tenant: str, request: api.RecordFeedbackRequest
    ) -> api.RecordFeedbackResponse:
        request.feedback.key_id = request_key.get().id
        event = pb.Event(feedback_given=request.feedback)
        while True:
            row = await self._row(tenant, request.session_id)
            session = await self._folds.take(tenant, row.id, row.head)
            _check(session, find_call(session, request.feedback.call), request.feedback)
            if row.owner:
                await self._command(tenant, session, event)
                break
            if not is_news(session, event, time.time()):
                break
            if await stats.append_feedback(self._database, tenant, session, stamp(event)):
                break
        self._folds.keep(tenant, session)  # not before, since it may hold an event that was refused
        return api.RecordFeedbackResponse()

    async def _command(self, tenant: str, session: Session, command: pb.Event) -> bool:
        """A running coordinator hands it to the session's owner."""
        message = "The session has a run under way. Start a coordinator with `toolrail dev`."
        raise RefusalError(StatusCode.FAILED_PRECONDITION, message)


def _window(request: api.GetStatsRequest) -> tuple[datetime, datetime]:
    def moment(name: str, time: Timestamp) -> datetime:
        try:
            return time.ToDatetime(UTC)
        except ValueError:
            raise invalid(f"`{name}` is not a time between the years 1 and 9999.") from None

    has_start, has_end = request.HasField("start_time"), request.HasField("end_time")
    end = moment("end_time", request.end_time) if has_end else datetime.now(UTC)
    if not has_start:
        return end - min(DEFAULT_WINDOW, end - datetime.min.replace(tzinfo=UTC)), end
    if (start := moment("start_time", request.start_time)) >= end:
        raise invalid(f"The window must start before it ends, at {end:%Y-%m-%d %H:%M:%S} UTC.")
    return start, end


def _check(session: Session, call: Call, feedback: pb.FeedbackGiven) -> None:
    check_labels(by=feedback.by, expected_tool=feedback.expected_tool)
    if not feedback.by.strip():
        raise invalid("`by` is empty. Say who judged: the log records it.")
    if len(feedback.note) > MAX_NOTE_CHARACTERS:
        raise invalid(f"`note` must be at most {MAX_NOTE_CHARACTERS:,} characters.")
    if call not in session.runs[session.place_of_run(call)].calls:
        raise invalid(f"Call {call.number} validated an answer. The model did not choose it.")
    expected, name = feedback.expected_tool, call.made.name
    if expected and feedback.right_tool != (expected == name):
        verdict = "right" if feedback.right_tool else "wrong"
        raise invalid(
            f"Call {call.number} is of {name[:100]!r}, so it cannot be the {verdict} tool "
            f"if {expected!r} was expected."
        )
