"""Finding a session, and reading its timeline, its prompts and its working memory."""

import json
import time
import uuid

from starlette.responses import Response

from toolrail.payloads import to_json
from toolrail.v1.event_pb2 import RUN_STATUS_RUNNING
from toolrail.views import RunStatus
from toolrail_gateway.console.paging import page_of
from toolrail_gateway.console.timeline import Timeline
from toolrail_gateway.console.visits import Visit, attachment, invalid, redirect

_MESSAGES = 40
_KEYS = 50


async def find(visit: Visit) -> Response:
    if (home := next(iter(visit.login.sections.values()))) != "/":
        return redirect(home)
    status, session_id = visit.text("status"), visit.text("id").strip()
    if status and status not in list(RunStatus):
        raise invalid(f"`status` must be one of: {', '.join(RunStatus)}.")
    found = await visit.caller.page_of_sessions(
        agent=visit.text("agent").strip(),
        user=visit.text("user").strip(),
        status=RunStatus(status).proto if status else None,
        page_token=visit.text("before"),
    )
    if session_id:
        try:
            return redirect(f"/sessions/{uuid.UUID(session_id)}")
        except ValueError:
            found.Clear()
    return visit.page("sessions", found=found, statuses=list(RunStatus))


async def timeline(visit: Visit) -> Response:
    excerpt = await visit.caller.get_excerpt(visit.session_id, visit.integer("through"))
    session, last = excerpt.session, excerpt.events[-1]
    is_live = last.number == session.events and not excerpt.is_frozen
    return visit.page(
        "timeline",
        session=session,
        excerpt=excerpt,
        timeline=Timeline(excerpt),
        is_live=is_live,
        is_running=is_live and session.status == RUN_STATUS_RUNNING,
        now=time.time() if is_live else last.time.ToNanoseconds() / 1e9,
    )


async def prompt(visit: Visit) -> Response:
    body = json.loads(await visit.caller.get_request_bytes(visit.session_id, visit.number))
    messages, tools = body.pop("messages"), body.pop("tools", [])
    return visit.page(
        "prompt",
        session=await visit.caller.get_summary(visit.session_id),
        messages=page_of(messages, _MESSAGES, visit.integer("page")),
        tools={each["function"]["name"]: to_json(each["function"]) for each in tools},
        settings=to_json(body),
    )


async def request(visit: Visit) -> Response:
    body = await visit.caller.get_request_bytes(visit.session_id, visit.number)
    return attachment(body, f"{visit.session_id}-step-{visit.number}.json")


async def memory(visit: Visit) -> Response:
    found = await visit.caller.get_memory_texts(visit.session_id, visit.integer("at") or None)
    return visit.page(
        "memory",
        session=await visit.caller.get_summary(visit.session_id),
        values=page_of(sorted(found.memory.items()), _KEYS, visit.integer("page", 1)),
        at=found.at,
    )


async def export(visit: Visit) -> Response:
    data = await visit.caller.export_session(visit.session_id)
    return attachment(data, f"{visit.session_id}.jsonl")
