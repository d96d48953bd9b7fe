"""Logging in with an API key, and out."""

from dataclasses import replace

from starlette.responses import Response

from toolrail.errors import RequestError
from toolrail_gateway.callers import Caller, http_status
from toolrail_gateway.console.logins import Login
from toolrail_gateway.console.visits import Visit, invalid, redirect

# Both must fit in a cookie.
_LONGEST_KEY = 1000
_LONGEST_NAME = 100


async def form(visit: Visit) -> Response:
    response = visit.page("login", problem="")
    if not visit.login.key:
        visit.site.cookies.write(visit.request, response, visit.login)
    return response


async def log_in(visit: Visit) -> Response:
    login = Login(visit.text("key").strip(), visit.text("name").strip() or "console")
    try:
        if len(login.key) > _LONGEST_KEY or len(login.name) > _LONGEST_NAME:
            raise invalid(
                f"A key has at most {_LONGEST_KEY:,} characters, and a name {_LONGEST_NAME}."
            )
        key = await Caller(visit.site.channels, login.key).get_own_key()
        if not (login := replace(login, roles=list(key.roles))).sections:
            message = "That is a worker's key. The console takes run, read, approve or admin."
            raise RequestError("PERMISSION_DENIED", message)
    except RequestError as error:
        status = http_status(error)
        problem = "The coordinator does not know that key." if status == 401 else error.message
        return visit.page("login", status, problem=problem)
    response = visit.go_on()
    visit.site.cookies.write(visit.request, response, login)
    return response


async def log_out(visit: Visit) -> Response:
    response = redirect("/login")
    visit.site.cookies.write(visit.request, response, Login())
    return response
