"""One call: its arguments, its attempts and its result."""

from starlette.responses import Response

from toolrail.errors import RequestError
from toolrail_gateway.console.paging import page_of
from toolrail_gateway.console.visits import Visit, attachment, invalid, redirect

_CHARACTERS = 50_000
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The only types that a browser is let show. SVG and HTML can hold scripts."""


async def call(visit: Visit) -> Response:
    found = await visit.caller.get_call(visit.session_id, visit.number)
    return visit.page(
        "call",
        session=await visit.caller.get_summary(visit.session_id),
        call=found,
        pictures=_PICTURES,
        result=page_of(found.result or "", _CHARACTERS, visit.integer("page", 1)),
    )


async def arguments(visit: Visit) -> Response:
    made = (await visit.caller.get_call(visit.session_id, visit.number)).proto.call
    return attachment(made.arguments.encode(), f"call-{made.number}-arguments.json")


async def result(visit: Visit) -> Response:
    found = await visit.caller.get_call(visit.session_id, visit.number)
    if found.result is None:
        raise RequestError("NOT_FOUND", f"Call {found.number} has not succeeded.")
    return attachment(found.result.encode(), f"call-{found.number}-result.txt")


async def file(visit: Visit) -> Response:
    found = await visit.caller.download(visit.session_id, visit.request.path_params["file"])
    response = attachment(found.data, found.name or found.id)
    if visit.text("inline") and found.media_type in _PICTURES:
        response.headers.update({"content-type": found.media_type, "content-disposition": "inline"})
    return response


async def give_feedback(visit: Visit) -> Response:
    if (verdict := visit.text("verdict")) not in ("right", "wrong"):
        raise invalid("`verdict` must be right or wrong.")
    await visit.caller.record_feedback(
        (visit.session_id, visit.number),
        right_tool=verdict == "right",
        by=visit.login.name,
        expected_tool=visit.text("expected").strip() if verdict == "wrong" else "",
        note=visit.text("note"),
    )
    return redirect(f"/sessions/{visit.session_id}/calls/{visit.number}#feedback")
