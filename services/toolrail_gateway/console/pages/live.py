"""Server-sent events that tell an open timeline when to fetch itself again."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from starlette.responses import Response, StreamingResponse

from toolrail.errors import RequestError
from toolrail.lifetime import first
from toolrail.telling import inert
from toolrail.v1.event_pb2 import Event
from toolrail_gateway.console.visits import Visit

_BACKLOG = 16
_STREAM_SECONDS = 45
"""Then the browser connects again, which checks its login and key, and keeps proxies content."""


async def changes(visit: Visit) -> Response:
    await visit.caller.get_summary(visit.session_id)  # so that a refusal has its own status
    stream = _stream(visit, visit.integer("after"))
    headers = {"x-accel-buffering": "no"}
    return StreamingResponse(stream, headers=headers, media_type="text/event-stream")


async def _stream(visit: Visit, after: int) -> AsyncIterator[str]:
    events: asyncio.Queue[Event | None] = asyncio.Queue(_BACKLOG)

    async def forward() -> None:
        watching = visit.caller.watch(visit.session_id, after=after, follow=True)
        with suppress(RequestError):  # the page's next fetch shows it
            async with aclosing(watching):
                async for event in watching:
                    await events.put(event)

    async def forward_for_a_time() -> None:
        await first(forward(), visit.site.stopping.wait(), asyncio.sleep(_STREAM_SECONDS))
        await events.put(None)

    # In a task, since Starlette cancels every wait of a response whose browser has gone.
    forwarding = asyncio.create_task(forward_for_a_time())
    try:
        yield ": open\n\n"
        while event := await events.get():
            yield f"data: {json.dumps(_news(event))}\n\n"
    finally:
        forwarding.cancel()


def _news(event: Event) -> dict[str, object]:
    match event.WhichOneof("kind"):
        case "text_delta":
            delta = event.text_delta
            return {"request": delta.request, "offset": delta.offset, "text": inert(delta.text)}
        case "call_progress":
            progress = event.call_progress
            fraction = progress.fraction if progress.HasField("fraction") else None
            return {"call": progress.call, "message": inert(progress.message), "fraction": fraction}
    return {"number": event.number}
