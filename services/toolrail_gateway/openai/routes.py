"""The endpoints under /v1."""

from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from toolrail.connection import Channels
from toolrail.errors import RequestError
from toolrail.lifetime import first
from toolrail_gateway.bearers import MAX_BODY_BYTES, bearer
from toolrail_gateway.openai.completions import Completion
from toolrail_gateway.openai.errors import ApiError, json_response
from toolrail_gateway.openai.requests import read_request
from toolrail_gateway.openai.streaming import Stream, disconnected
from toolrail_gateway.tracing import traced_route


def openai_api(channels: Channels) -> Starlette:
    async def cards(request: Request) -> list[dict[str, Any]]:
        catalog = await bearer(channels, request.headers).get_catalog()
        published = {each.id: each.publish_time.seconds for each in catalog.versions}
        return [
            {
                "id": e.agent.name,
                "object": "model",
                "created": published[e.version],
                "owned_by": e.app,
            }
            for e in catalog.agents
        ]

    async def list_models(request: Request) -> Response:
        return json_response({"object": "list", "data": await cards(request)})

    async def get_model(request: Request) -> Response:
        name = request.path_params["name"]
        for card in await cards(request):
            if card["id"] == name:
                return json_response(card)
        raise ApiError(404, "model_not_found", f"No agent is named {name[:100]!r}.", "model")

    async def complete(request: Request) -> Response:
        caller = bearer(channels, request.headers)
        asked = read_request(await _body(request), request.headers)
        started = await caller.start_turn(asked.turn)
        if asked.is_streamed:
            return Stream(caller, asked, started)
        # A client that times out tries again, so the run goes on for that try to find.
        waiting = caller.wait(started.session_id, run_id=started.run_id)
        if (run := await first(waiting, disconnected(request.receive))) is None:
            raise ClientDisconnect
        return json_response(Completion(run.id, asked.turn.agent).whole(run))

    return Starlette(
        routes=[
            traced_route("GET", "/models", list_models, mount="/v1"),
            traced_route("GET", "/models/{name}", get_model, mount="/v1"),
            traced_route("POST", "/chat/completions", complete, mount="/v1"),
        ],
        exception_handlers=dict.fromkeys(
            (ApiError, RequestError, HTTPException, ClientDisconnect, Exception), _refuse
        ),
    )


async def _body(request: Request) -> bytes:
    data = bytearray()
    async for part in request.stream():
        data += part
        if len(data) > MAX_BODY_BYTES:
            message = (
                f"The request is larger than {MAX_BODY_BYTES // 2**20} MiB. Send less history."
            )
            raise ApiError(413, "request_too_large", message)
    return bytes(data)


async def _refuse(_: Request, error: Exception) -> Response:
    match error:
        case ApiError():
            return error.response
        case RequestError():
            return ApiError.of(error).response
        case HTTPException():
            message = "This API has only GET /v1/models and POST /v1/chat/completions."
            return ApiError(error.status_code, "unknown_url", message).response
    return ApiError(500, "internal", "The gateway failed. Its log has the cause.").response
