"""The calls that wait for a person, and deciding them."""

from starlette.responses import Response

from toolrail.v1.coordinator_pb2 import CallView
from toolrail.v1.event_pb2 import Call as Made
from toolrail.views import Call
from toolrail_gateway.console.visits import Visit, invalid

_SESSIONS = 30


async def inbox(visit: Visit) -> Response:
    waiting = await visit.caller.sessions_waiting(visit.text("agent").strip(), _SESSIONS + 1)
    return visit.page("approvals", waiting=waiting[:_SESSIONS], has_more=len(waiting) > _SESSIONS)


async def decide(visit: Visit) -> Response:
    """The coordinator takes a repeat of the decision that stands, so this needs no request id."""
    call = Call(CallView(session_id=visit.session_id, call=Made(number=visit.number)))
    caller, by = visit.caller, visit.login.name
    match visit.text("verdict"):
        case "approve":
            await caller.approve(call, by=by, reason=visit.text("reason"))
        case "deny":
            await caller.deny(call, by=by, reason=visit.text("reason"))
        case "answer":
            await caller.answer(call, visit.text("answer"), by=by)
        case _:
            raise invalid("`verdict` must be approve, deny or answer.")
    return visit.go_on()
