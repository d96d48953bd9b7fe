"""Where each page is. Routes are made from one table, so none can be left without its checks."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from toolrail.connection import Channels
from toolrail.errors import RequestError
from toolrail_gateway.callers import http_status
from toolrail_gateway.console.logins import Cookies
from toolrail_gateway.console.pages import (
    approvals,
    calls,
    catalog,
    deleting,
    forks,
    live,
    logging_in,
    replays,
    sessions,
    talking,
)
from toolrail_gateway.console.rendering import STATIC
from toolrail_gateway.console.visits import Site, Visit, redirect
from toolrail_gateway.settings import Settings
from toolrail_gateway.tracing import traced_route

Page = Callable[[Visit], Awaitable[Response]]

_SESSION = "/sessions/{session:uuid}"
_CALL = f"{_SESSION}/calls/{{number:int}}"
_STEP = f"{_SESSION}/steps/{{number:int}}"

PAGES: dict[tuple[str, str], Page] = {
    ("GET", "/login"): logging_in.form,
    ("POST", "/login"): logging_in.log_in,
    ("POST", "/logout"): logging_in.log_out,
    ("GET", "/"): sessions.find,
    ("GET", _SESSION): sessions.timeline,
    ("GET", f"{_SESSION}/live"): live.changes,
    ("GET", f"{_SESSION}/memory"): sessions.memory,
    ("GET", f"{_SESSION}/export"): sessions.export,
    ("POST", f"{_SESSION}/cancel"): talking.cancel,
    ("GET", f"{_SESSION}/delete"): deleting.form,
    ("POST", f"{_SESSION}/delete"): deleting.delete,
    ("GET", f"{_SESSION}/fork"): forks.form,
    ("POST", f"{_SESSION}/fork"): forks.fork,
    ("GET", f"{_SESSION}/replay"): replays.exact,
    ("POST", f"{_SESSION}/replay"): replays.what_if,
    ("GET", f"{_SESSION}/files/{{file}}"): calls.file,
    ("GET", _STEP): sessions.prompt,
    ("GET", f"{_STEP}/request"): sessions.request,
    ("GET", _CALL): calls.call,
    ("GET", f"{_CALL}/arguments"): calls.arguments,
    ("GET", f"{_CALL}/result"): calls.result,
    ("POST", f"{_CALL}/decision"): approvals.decide,
    ("POST", f"{_CALL}/feedback"): calls.give_feedback,
    ("GET", "/approvals"): approvals.inbox,
    ("GET", "/talk"): talking.form,
    ("POST", "/talk"): talking.send,
    ("GET", "/agents"): catalog.agents,
    ("GET", "/tools"): catalog.tools,
    ("GET", "/tools/{name}"): catalog.tool,
    ("GET", "/workers"): catalog.workers,
}


def console(settings: Settings, channels: Channels, stopping: asyncio.Event) -> Starlette:
    site = Site(channels, Cookies(settings.secret), settings.trace_url, stopping)

    async def no_such_page(request: Request, error: Exception) -> Response:
        status = error.status_code if isinstance(error, HTTPException) else 500
        message = "The gateway failed. Its log has the cause."
        if status < 500:
            message = "There is no such page. Check the address."
        return Visit(site, request).page("error", status, status=status, message=message)

    routes = [
        traced_route(verb, path, _checked(site, page)) for (verb, path), page in PAGES.items()
    ]
    app = Starlette(
        routes=[*routes, Mount("/static", _Static(directory=STATIC))],
        exception_handlers={HTTPException: no_such_page, Exception: no_such_page},
    )
    app.router.redirect_slashes = False  # it would redirect to whatever the Host header says
    return app


def _checked(site: Site, page: Page) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        visit, is_post = Visit(site, request), request.method == "POST"
        try:
            if not visit.login.key and page not in (logging_in.form, logging_in.log_in):
                raise RequestError("UNAUTHENTICATED", "Log in first.")
            if is_post:
                await visit.read_form()
            return await page(visit)
        except RequestError as error:
            if (status := http_status(error)) == 401:
                comes_back = not is_post and visit.here != "/"
                return redirect(
                    f"/login?{urlencode({'next': visit.here})}" if comes_back else "/login"
                )
            return visit.page("error", status, status=status, message=error.message)

    return endpoint


class _Static(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        """Pages ask for each with a hash of the files, so a browser may keep it."""
        response = super().file_response(*arguments, **options)
        response.headers["cache-control"] = "max-age=86400"
        return response
