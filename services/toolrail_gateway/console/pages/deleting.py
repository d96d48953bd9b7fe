"""Deleting a session, after saying what will go."""

from starlette.responses import Response

from toolrail_gateway.console.visits import Visit, redirect


async def form(visit: Visit) -> Response:
    session = await visit.caller.get_summary(visit.session_id)
    doomed = await visit.caller.delete_session(visit.session_id, dry_run=True)
    return visit.page("delete", session=session, doomed=doomed)


async def delete(visit: Visit) -> Response:
    await visit.caller.delete_session(visit.session_id)
    return redirect("/")
