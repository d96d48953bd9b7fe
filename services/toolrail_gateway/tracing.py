"""Requests' spans. They name the route, since a path or a query may hold users' text."""

import time
from collections.abc import Sequence
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail.telemetry import Place, emit, exports, request_traceparent, serving


def traced_route(method: str, path: str, endpoint: Any, *, mount: str = "") -> Route:
    """Only a POST starts a trace, because an open page fetches itself again and again."""
    middleware = [Middleware(Traced, mount + path, starts_work=method == "POST")]
    return Route(path, endpoint, methods=[method], middleware=middleware)


def trace_together(traceparents: Sequence[str]) -> None:
    """This task's work, for all these requests, goes under one of them. The rest link to that."""
    places = [place for each in traceparents if (place := Place.parse(each))]
    places.sort(key=lambda place: not place.is_sampled)
    request_traceparent.set(str(places[0]) if places else "")
    for place in places[1:] if exports("traces") else ():
        now = time.time_ns()
        emit("batched", place.child("batched"), place, (now, now), {}, link=places[0])


class Traced:
    """It leaves the request's place in `scope["traceparent"]`, for work done in another task."""

    def __init__(self, app: ASGIApp, route: str, *, starts_work: bool) -> None:
        self._app, self._route, self._starts_work = app, route, starts_work
        self._is_exported = exports("traces")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        attributes = {"http.request.method": scope["method"], "http.route": self._route}

        async def send_noting_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                attributes["http.response.status_code"] = message["status"]
                if message["status"] >= 500:
                    attributes["error.type"] = str(message["status"])
            await send(message)

        with serving(
            f"{scope['method']} {self._route}",
            Headers(scope=scope).get("traceparent", ""),
            attributes,
            starts_work=self._starts_work,
            is_exported=self._is_exported,
        ):
            scope["traceparent"] = request_traceparent.get()
            await self._app(scope, receive, send_noting_status)
