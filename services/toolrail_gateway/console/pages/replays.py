"""Replaying a session."""

from starlette.responses import Response

from toolrail_gateway.console.visits import Visit


async def exact(visit: Visit) -> Response:
    return visit.page(
        "replay",
        session=await visit.caller.get_summary(visit.session_id),
        report=await visit.caller.replay(visit.session_id),
    )
