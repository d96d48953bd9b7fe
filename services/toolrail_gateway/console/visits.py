"""One request to the console: who made it, what it says, and the ways to answer it."""

import asyncio
import hashlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from toolrail.connection import Channels
from toolrail.errors import RequestError
from toolrail.telemetry import Place
from toolrail_gateway.callers import Caller
from toolrail_gateway.console.logins import Cookies, Login
from toolrail_gateway.console.rendering import render

MAX_FORM_BYTES = 2**21
_MAX_FIELDS = 50


@dataclass(frozen=True)
class Site:
    channels: Channels
    cookies: Cookies
    trace_url: str | None
    stopping: asyncio.Event


class Visit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site, self.request = site, request
        self.login: Login = site.cookies.read(request)
        self.fields: Mapping[str, str] = request.query_params
        """The query, or the form if one was posted."""

    @cached_property
    def caller(self) -> Caller:
        return Caller(self.site.channels, self.login.key)

    @property
    def session_id(self) -> str:
        return str(self.request.path_params["session"])

    @property
    def number(self) -> int:
        """The call or step that the path names."""
        number: int = self.request.path_params["number"]
        if not 0 < number < 2**31:
            raise RequestError("NOT_FOUND", "Calls and steps are numbered from 1.")
        return number

    @property
    def here(self) -> str:
        path, query = self.request.scope["path"], self.request.scope["query_string"]
        return f"{path}?{query.decode('latin-1')}" if query else str(path)

    def text(self, name: str) -> str:
        return self.fields.get(name, "")

    def integer(self, name: str, default: int = 0) -> int:
        text = self.text(name).strip()
        if text and not (text.isascii() and text.isdecimal() and len(text) < 10):
            raise invalid(f"`{name}` must be a whole number, of up to nine digits.")
        return int(text or default)

    def json_object(self, name: str) -> dict[str, Any]:
        try:
            value = json.loads(self.text(name).strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise invalid(f"`{name}` is not JSON: {error}.") from error
        if not isinstance(value, dict):
            raise invalid(f'`{name}` must be a JSON object, such as {{"token": "abc"}}.')
        return value

    def request_id(self) -> str:
        """The same if a form is sent twice, and another if it was edited in between."""
        if not self.text("nonce"):
            raise invalid("The form has no `nonce`. Reload its page, and send it again.")
        return hashlib.sha256(json.dumps(sorted(self.fields.items())).encode()).hexdigest()

    async def read_form(self) -> None:
        """Refuse any that was not sent from one of our own pages."""
        headers = self.request.headers
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2] != headers.get("host"):
            raise RequestError("PERMISSION_DENIED", "The form was sent from another site.")
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > MAX_FORM_BYTES:
                raise invalid("The form is larger than 2 MiB. Use the SDK for input of that size.")
        try:
            pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FIELDS)
        except ValueError as error:
            raise invalid("The request is not a form in UTF-8.") from error
        fields = {name: value.replace("\r\n", "\n") for name, value in pairs}
        if not secrets.compare_digest(fields.get("csrf", "").encode(), self.login.token.encode()):
            message = "The form has expired. Reload its page, and send it again."
            raise RequestError("PERMISSION_DENIED", message)
        self.fields = fields

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        return HTMLResponse(render(template, visit=self, **values), status)

    def link(self, **changes: object) -> str:
        """This page, with these fields of its query changed."""
        query = {**self.request.query_params, **changes}
        kept = urlencode({name: value for name, value in query.items() if value})
        return f"{self.request.scope['path']}{'?' if kept else ''}{kept}"

    def trace_link(self, traceparent: str) -> str | None:
        place, url = Place.parse(traceparent), self.site.trace_url
        if not (url and place and place.is_sampled):
            return None
        return url.replace("{trace_id}", place.trace_id)

    def go_on(self) -> Response:
        """To where the field `next` says, if that is a page of ours."""
        return redirect(self.text("next") if is_ours(self.text("next")) else "/")


def is_ours(url: str) -> bool:
    """A browser reads a backslash as a slash, and skips tabs and line breaks."""
    is_plain = url.isascii() and url.isprintable() and "\\" not in url
    return is_plain and url.startswith("/") and "//" not in url.partition("?")[0]


def redirect(path: str) -> Response:
    return RedirectResponse(path, status_code=303)


def attachment(data: bytes, name: str) -> Response:
    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    }
    return Response(data, headers=headers, media_type="application/octet-stream")


def invalid(message: str) -> RequestError:
    return RequestError("INVALID_ARGUMENT", message)
