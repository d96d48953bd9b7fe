"""From a caller's Python values to the requests for figures and feedback."""

from datetime import UTC, datetime, timedelta

from toolrail.errors import RequestError
from toolrail.requesting import check_text
from toolrail.v1.event_pb2 import FeedbackGiven
from toolrail.v1.stats_pb2 import GetStatsRequest, RecordFeedbackRequest
from toolrail.views import Call


def stats_request(
    since: datetime | timedelta | None, until: datetime | None, agent: str, tool: str
) -> GetStatsRequest:
    check_text(agent=agent, tool=tool)
    request = GetStatsRequest(agent=agent, tool=tool)
    if until is not None:
        request.end_time.FromDatetime(checked_moment("until", until))
    if isinstance(since, timedelta):
        try:
            since = (until or datetime.now(UTC)) - since
        except OverflowError:
            raise RequestError("INVALID_ARGUMENT", "`since` is too long a time.") from None
    if since is not None:
        request.start_time.FromDatetime(checked_moment("since", since))
    return request


def feedback_request(
    call: Call | tuple[str, int], right_tool: bool, *, by: str, expected_tool: str, note: str
) -> RecordFeedbackRequest:
    session_id, number = (call.session_id, call.number) if isinstance(call, Call) else call
    check_text(session_id=session_id, by=by, expected_tool=expected_tool, note=note)
    if not isinstance(right_tool, bool):
        raise RequestError("INVALID_ARGUMENT", "`right_tool` must be True or False.")
    if not (isinstance(number, int) and 0 < number < 2**32):
        raise RequestError("INVALID_ARGUMENT", f"{number!r:.40} is not a call's number.")
    feedback = FeedbackGiven(
        call=number, right_tool=right_tool, expected_tool=expected_tool, by=by, note=note
    )
    return RecordFeedbackRequest(session_id=session_id, feedback=feedback)


def checked_moment(name: str, value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        message = f"`{name}` must be a datetime with a time zone, such as datetime.now(UTC)."
        raise RequestError("INVALID_ARGUMENT", message)
    return value
