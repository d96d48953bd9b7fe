"""Making whole what a coordinator left out of a response. Not a public interface."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from toolrail.connection import Connection
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.event_pb2 import Event, Outcome


def outcome_of(whole: api.CallView | Event) -> Outcome | None:
    """The outcome that holds a call's or an event's result, if it has one."""
    if isinstance(whole, api.CallView):
        return whole.attempts[-1] if whole.attempts else None
    body = getattr(whole, whole.WhichOneof("kind") or "", None)
    outcome: Outcome | None = getattr(body, "outcome", None)
    return outcome if body and outcome and body.HasField("outcome") else None


async def restore_runs(connection: Connection, runs: Sequence[api.RunView]) -> None:
    await restore_calls(connection, (call for run in runs for call in run.calls))
    for run in runs:
        if run.output_call:
            (source,) = (call for call in run.calls if call.call.number == run.output_call)
            run.output, run.output_call = source.attempts[-1].result, 0


async def restore_calls(connection: Connection, calls: Iterable[api.CallView]) -> None:
    sessions: defaultdict[str, dict[int, api.CallView]] = defaultdict(dict)
    for call in calls:
        if call.is_abridged:
            sessions[call.session_id][call.call.number] = call
    for session_id, abridged in sessions.items():
        await read_into(connection, session_id, "calls", abridged)


async def restore_events(
    connection: Connection, session_id: str, page: api.ListEventsResponse | api.WatchSessionResponse
) -> None:
    if page.abridged:
        abridged = {event.number: event for event in page.events if event.number in page.abridged}
        await read_into(connection, session_id, "events", abridged)


async def read_into(
    connection: Connection, session_id: str, kind: str, targets: Mapping[int, api.CallView | Event]
) -> None:
    """Replace each of these "calls" or "events", given by number, with the whole of it."""
    missing = dict(targets)
    parts: list[api.ReadResultsResponse] = []

    def request() -> api.ReadResultsRequest:
        parts.clear()  # a new stream starts again at the first that is not whole
        return api.ReadResultsRequest(session_id=session_id, **{kind: list(missing)})

    async for part in connection.stream("ReadResults", request):
        parts.append(part)
        if part.is_last:
            whole = missing.pop(part.call or part.event)
            whole.ParseFromString(b"".join(each.rest for each in parts))
            if outcome := outcome_of(whole):
                outcome.result = "".join(each.text for each in parts)
            parts.clear()
