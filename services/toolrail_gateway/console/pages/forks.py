"""Going on from a step in a new session."""

from starlette.responses import Response

from toolrail.errors import RequestError
from toolrail_gateway.callers import http_status
from toolrail_gateway.console.timeline import Step, Timeline
from toolrail_gateway.console.visits import Visit, invalid, redirect


async def form(visit: Visit, problem: RequestError | None = None) -> Response:
    excerpt = await visit.caller.get_excerpt(visit.session_id, visit.integer("through"))
    timeline = Timeline(excerpt)
    at = visit.integer("at", timeline.steps)
    kept = [each for each in timeline.entries if isinstance(each, Step) and each.number == at]
    return visit.page(
        "fork",
        http_status(problem) if problem else 200,
        session=excerpt.session,
        at=at,
        rows=[row for step in kept for row in step.rows],
        problem=problem,
    )


async def fork(visit: Visit) -> Response:
    call, result = visit.integer("call"), visit.text("result")
    try:
        if result and not call:
            raise invalid("Choose the call that gives this result, or leave the result empty.")
        run = await visit.caller.fork(
            visit.session_id,
            at=visit.integer("at"),
            input=visit.text("input"),
            result=(call, result) if call else None,
            context=visit.json_object("context"),
            request_id=visit.request_id(),
        )
    except RequestError as error:
        return await form(visit, error)
    return redirect(f"/sessions/{run.session_id}#end")
