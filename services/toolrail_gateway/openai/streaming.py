"""A run as a stream of chunks."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolrail.errors import RequestError
from toolrail.lifetime import background, first
from toolrail.payloads import to_json
from toolrail.v1.turn_pb2 import StartTurnResponse
from toolrail_gateway.callers import Caller
from toolrail_gateway.openai.completions import Completion, Json, about, answer_of
from toolrail_gateway.openai.errors import ApiError
from toolrail_gateway.openai.live_text import LiveText
from toolrail_gateway.openai.requests import Asked

_KEEP_ALIVE_SECONDS = 5
_SPOILED = (
    "The model's reply broke off after part of it was sent, and its next one differs. "
    "Discard the text so far: `toolrail.answer` in this error has the whole answer."
)


class Stream(Response):
    """A client never retries once a stream has begun, so one that leaves has given the run up."""

    def __init__(self, caller: Caller, asked: Asked, started: StartTurnResponse) -> None:
        self._caller, self._asked, self._started = caller, asked, started
        self._completion = Completion(started.run_id, asked.turn.agent)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str, *, is_last: bool = False) -> None:
            await send(
                {"type": "http.response.body", "body": text.encode(), "more_body": not is_last}
            )

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                await write(": working\n\n")

        async def stream() -> bool:
            try:
                async with background(keep_alive()):
                    await self._tell(lambda chunk: write(f"data: {to_json(chunk)}\n\n"))
            except (ApiError, RequestError) as caught:
                error = caught if isinstance(caught, ApiError) else ApiError.of(caught)
                await write(f"data: {to_json(error.body)}\n\n")
            return True

        headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if await first(stream(), disconnected(receive)):
            await write("data: [DONE]\n\n", is_last=True)
            return
        with suppress(RequestError):
            session_id, run_id = self._started.session_id, self._started.run_id
            await self._caller.withdraw(session_id, run_id, "its stream was closed")

    async def _tell(self, send: Callable[[Json], Awaitable[None]]) -> None:
        caller, started, chunk = self._caller, self._started, self._completion.chunk
        await send(chunk({"role": "assistant", "content": ""}))
        text = LiveText()
        if started.HasField("live_after"):
            async with aclosing(
                caller.watch(started.session_id, after=started.live_after)
            ) as events:
                async for event in events:
                    if event.HasField("run_ended"):
                        break
                    if more := text.after(event):
                        await send(chunk({"content": more}))
        run = await caller.wait(started.session_id, run_id=started.run_id)
        more = text.rest(answer := answer_of(run))
        if text.is_spoiled:
            raise ApiError(502, "reply_dropped", _SPOILED, about=about(run) | {"answer": answer})
        if more:
            await send(chunk({"content": more}))
        await send(chunk({}, run))
        if self._asked.wants_usage:
            await send(self._completion.usage_chunk(run))


async def disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
