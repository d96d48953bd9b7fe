"""Replaying a session: exactly, or as a what-if beside the recording."""

from starlette.responses import Response

from toolrail.errors import RequestError
from toolrail.trials import Ask
from toolrail.v1.coordinator_pb2 import ReplaySessionResponse
from toolrail.v1.what_if_pb2 import ReplayWhatIfResponse
from toolrail_gateway.callers import http_status
from toolrail_gateway.console.visits import Visit, invalid

_ASKING: dict[str, Ask | None] = {"": None, "always": "always", "never": "never"}
_STEPS = 60
_STEPS_OF_LEAD = 10


async def exact(visit: Visit) -> Response:
    return await _page(visit, report=await visit.caller.replay(visit.session_id))


async def what_if(visit: Visit) -> Response:
    """It is a form, and not a link, because it asks the model. It stores nothing."""
    try:
        if visit.text("ask") not in _ASKING:
            raise invalid("`ask` must be always, never or empty.")
        tried = await visit.caller.what_if(
            visit.session_id,
            ask=_ASKING[visit.text("ask")],
            ignore_wording=bool(visit.text("ignore_wording")),
            as_agent=visit.text("agent").strip() or None,
            model=visit.text("model").strip(),
            instructions=visit.text("instructions") or None,
            schemas=visit.json_object("schemas"),
            live_reads=bool(visit.text("live_reads")),
            context=visit.json_object("context"),
        )
    except RequestError as error:
        return await _page(visit, problem=error)
    return await _page(visit, tried=tried)


async def _page(
    visit: Visit,
    report: ReplaySessionResponse | None = None,
    tried: ReplayWhatIfResponse | None = None,
    problem: RequestError | None = None,
) -> Response:
    steps = tried.steps[:] if tried else []
    first = max(0, next((at for at, each in enumerate(steps) if each.differs), 0) - _STEPS_OF_LEAD)
    return visit.page(
        "replay",
        http_status(problem) if problem else 200,
        session=await visit.caller.get_summary(visit.session_id),
        report=report,
        tried=tried,
        steps=steps[first : first + _STEPS],
        problem=problem,
    )
