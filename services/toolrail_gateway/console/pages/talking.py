"""Sending an agent input, and cancelling its run."""

from starlette.responses import Response

from toolrail.errors import RequestError
from toolrail.v1.coordinator_pb2 import RunView
from toolrail.views import Run
from toolrail_gateway.callers import http_status
from toolrail_gateway.console.visits import Visit, redirect


async def form(visit: Visit, problem: RequestError | None = None) -> Response:
    agents = [each.agent for each in (await visit.caller.get_catalog()).agents]
    status = http_status(problem) if problem else 200
    return visit.page("talk", status, agents=agents, problem=problem)


async def send(visit: Visit) -> Response:
    try:
        run = await visit.caller.start(
            visit.text("agent"),
            visit.text("input"),
            session_id=visit.text("session"),
            user=visit.text("user").strip(),
            context=visit.json_object("context"),
            request_id=visit.request_id(),
        )
    except RequestError as error:
        return await form(visit, error)
    return redirect(f"/sessions/{run.session_id}#end")


async def cancel(visit: Visit) -> Response:
    """The form names its run, so that a repeat cannot cancel a later one."""
    await visit.caller.cancel(Run(RunView(session_id=visit.session_id, id=visit.text("run"))))
    return redirect(f"/sessions/{visit.session_id}#end")
