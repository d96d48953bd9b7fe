"""From a call's arguments to an HTTP request, in which each stays in the place that is its own."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import aiohttp
from yarl import URL

from toolrail_worker.connectors.openapi.operations import BODY, TEMPLATE, Operation
from toolrail_worker.connectors.openapi.routes import Routes
from toolrail_worker.connectors.openapi.security import Place, Security
from toolrail_worker.connectors.openapi.styles import Pair, encode, refusal

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")
_DOTS = re.compile(r"(^|[/\\])\.\.?\s*($|[/\\;\x00])")
_DECODINGS = 3
"""A proxy and the server behind it may each decode a path."""


@dataclass(frozen=True)
class Request:
    """It holds no credential until it is sent."""

    method: str
    path: str
    query: list[Pair]
    headers: dict[str, str]
    cookies: list[Pair]
    body: aiohttp.Payload | None

    def url(self, base: str, credentials: dict[Place, str]) -> URL:
        keys = [(encode(name), encode(value)) for name, value in _at("query", credentials)]
        query = "&".join(map("=".join, self.query + keys))
        return URL(f"{base}{self.path}{'?' * bool(query)}{query}", encoded=True)

    def all_headers(self, credentials: dict[Place, str]) -> dict[str, str]:
        headers = self.headers | {name.lower(): value for name, value in _at("header", credentials)}
        cookies = [*map("=".join, self.cookies + _at("cookie", credentials))]
        if cookies := [*cookies, headers["cookie"]] if "cookie" in headers else cookies:
            headers["cookie"] = "; ".join(cookies)
        return headers


@dataclass(frozen=True)
class Writer:
    security: Security
    routes: Routes
    allows_slashes: bool

    def request(self, operation: Operation, arguments: dict[str, Any]) -> Request:
        in_path: dict[str, str] = {}
        pairs: dict[str, list[Pair]] = {"query": [], "cookie": []}
        headers = {"accept": operation.accept}
        declared = {(each.location, each.style.name) for each in operation.parameters.values()}
        for argument, parameter in operation.parameters.items():
            location, style, value = parameter.location, parameter.style, arguments.get(argument)
            if location == "path":
                in_path[style.name] = "" if value is None else style.text(value)
            elif value is not None and location == "header":
                headers[style.name.lower()] = style.text(value, str)
                if _CONTROL.search(headers[style.name.lower()]):
                    raise refusal(
                        argument, "a header cannot hold a line break or a control character"
                    )
            elif value is not None:
                pairs[location] += (written := style.pairs(value))
                # An exploded object chooses its own keys.
                for key in {unquote(key) for key, _ in written} - {style.name}:
                    if (location, key) in declared or self.security.reserves(location, key):
                        raise refusal(argument, f"the key {key!r} is another parameter's")
        body = None
        if operation.body and BODY in arguments:
            body = operation.body.payload(arguments[BODY])
        path = self._path(operation, in_path)
        return Request(operation.method, path, pairs["query"], headers, pairs["cookie"], body)

    def _path(self, operation: Operation, values: dict[str, str]) -> str:
        segments = []
        for template in operation.path.split("/"):
            parts = TEMPLATE.split(template)
            names = parts[1::2]
            parts[::2] = [quote(each, safe="%:@!$&'()*+,;=") for each in parts[::2]]
            parts[1::2] = [values[name] for name in names]
            segments.append("".join(parts))
            if names and (fault := self._fault(segments[-1], parts[1::2])):
                raise refusal(" or ".join(names), fault)
        path = "/".join(segments)
        if values and (rival := self.routes.rival(operation.method, operation.path, path)):
            raise refusal(" or ".join(values), f"{path} is another operation's path, {rival}")
        return path

    def _fault(self, segment: str, values: list[str]) -> str | None:
        if not all(values):
            return "a value in the path cannot be empty"
        for _ in range(_DECODINGS):
            segment = unquote(segment)
        if _DOTS.search(segment):
            return "a value in the path cannot be . or .."
        if not self.allows_slashes and ("/" in segment or "\\" in segment):
            return "a value in the path cannot hold a slash"
        return None


def _at(location: str, credentials: dict[Place, str]) -> list[Pair]:
    return [(name, value) for (where, name), value in credentials.items() if where == location]
