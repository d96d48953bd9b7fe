"""An OpenAPI file, mounted: its operations as offers, and the sending of their requests."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from toolrail.connectors import OpenAPI
from toolrail.errors import DefinitionError, SetupError, ToolError
from toolrail_worker.connectors.mounts import Mount, Offer
from toolrail_worker.connectors.openapi.documents import Document, Node
from toolrail_worker.connectors.openapi.operations import SAFE_METHODS, TEMPLATE, Operation
from toolrail_worker.connectors.openapi.requests import Request, Writer
from toolrail_worker.connectors.openapi.responses import failure_of, result_of
from toolrail_worker.connectors.openapi.routes import Routes
from toolrail_worker.connectors.openapi.schemas import Schemas
from toolrail_worker.connectors.openapi.security import Place, Security
from toolrail_worker.connectors.tools import Call, Definition
from toolrail_worker.connectors.vetting import UnsupportedError
from toolrail_worker.outcomes import InterruptedCallError

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 5
_CONNECT_SECONDS = 10
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_TRACE = TraceContextTextMapPropagator()


class Api(Mount):
    connector: OpenAPI

    def __init__(self, connector: OpenAPI) -> None:
        super().__init__(connector)
        self._document = document = Document(Path(connector.path))
        self._schemas = Schemas(document)
        try:
            self._security = Security(connector, document, self.secrets)
            offers = list(self._offers())
        except UnsupportedError as error:
            raise DefinitionError(f"Cannot use {connector.path}: {error}.") from None
        routes = Routes(each.key for each in offers)
        self._writer = Writer(self._security, routes, connector.allow_slashes)
        self._check_settings()
        self.take(offers)
        if document.root.get("webhooks"):
            self.note("has its webhooks left out")
        if not self.tools:
            why = "".join(f" It {each}." for each in list(self.notes)[:1])
            raise DefinitionError(f"The {connector.label} has no operation to make a tool of.{why}")

    async def open(self) -> AsyncIterator[None]:
        """A write gets a new connection: on one that had just closed, it would end in doubt."""
        async with _session(reuse=True) as self._reused, _session(reuse=False) as self._fresh:
            yield

    def _offers(self) -> Iterator[Offer]:
        document, wanted, seen = self._document, self.connector.tags, set[str]()
        for path, value in document.node(document.root.get("paths"), "paths").items():
            try:
                item = {} if path.startswith("x-") else document.node(value, "path")
            except UnsupportedError as error:
                self.note(f"has {path:.200} left out: {error}")
                continue
            for method in (each for each in item if each in _METHODS):
                node = item[method] if isinstance(item[method], dict) else {}
                key = f"{method.upper()} {path}"
                name = node.get("operationId") or "_".join([method, *re.findall(r"\w+", path)])
                tags = set(map(str, node["tags"] if isinstance(node.get("tags"), list) else ()))
                seen |= tags
                is_chosen = None if wanted is None else not tags.isdisjoint(wanted)
                yield Offer(key, str(name), partial(self._define, method, path, item), is_chosen)
        for tag in set(wanted or ()) - seen:
            raise DefinitionError(
                f"The {self.connector.label} has no tag {tag!r}. "
                f"Choose from: {', '.join(sorted(seen)) or 'none':.1000}."
            )

    def _define(self, method: str, path: str, item: Node) -> Definition:
        try:
            operation = Operation(method, path, item, self._document, self._schemas, self._security)
            parameters = operation.schema()
        except RecursionError:
            raise UnsupportedError("its schemas are nested too deeply") from None
        base = self.connector.base_url or self._server(operation)
        for omission in operation.omissions:
            self.note(f"has {operation.method} {path} without {omission}")
        return Definition(
            operation.description,
            parameters,
            partial(self._call, operation, base),
            is_read=operation.method in SAFE_METHODS,
            find_files=operation.find_files,
        )

    def _server(self, operation: Operation) -> str:
        document = self._document
        server = next(document.nodes(operation.servers, "servers"), {})
        variables = document.node(server.get("variables"), "variables")
        url = TEMPLATE.sub(
            lambda found: str(
                document.node(variables.get(found[1]), "variable").get("default", "")
            ),
            str(server.get("url", "")),
        )
        try:
            return _checked(url)
        except SetupError:
            raise DefinitionError("The file names no absolute server. Give a `base_url`.") from None

    def _check_settings(self) -> None:
        """A command that only reads the app needs no credentials, so their lack is a warning."""
        base_url = self.connector.base_url
        try:
            if base_url is not None:
                _checked(self.secrets.expand(base_url))
        except SetupError as error:
            if "${" not in str(base_url):
                raise DefinitionError(
                    f"The {self.connector.label} cannot be called: {error}."
                ) from None
            self.note(f"cannot be called: {error}")
        for schemes in [[], *([name] for name in self.connector.credentials)]:
            try:
                self._security.values(schemes)
            except SetupError as error:
                self.note(f"cannot be called: {error}")

    async def _call(self, operation: Operation, base: str, call: Call) -> Any:
        request = self._writer.request(operation, call.arguments)
        try:
            base = _checked(self.secrets.expand(base)) if self.connector.base_url else base
            credentials = self._security.values(operation.schemes)
        except SetupError as error:
            message = f"Nothing was sent, because {error}. Tell the user."
            raise ToolError("unavailable", message) from None
        _TRACE.inject(request.headers)
        try:
            async with await self._send(request, base, credentials) as response:
                is_done = response.status == 303 and request.method not in SAFE_METHODS
                if is_done or 200 <= response.status < 300 or response.status == 304:
                    return await result_of(response)
                raise await failure_of(response, is_repeatable=call.is_repeatable)
        except _NEVER_SENT as error:
            message = f"The API cannot be reached ({type(error).__name__}), so nothing was sent."
            raise ToolError("unavailable", f"{message} Try later.", retryable=True) from None
        except aiohttp.ClientError as error:
            cause = f"the connection to the API broke, with {type(error).__name__}"
            raise InterruptedCallError(cause) from None

    async def _send(
        self, request: Request, base: str, credentials: dict[Place, str]
    ) -> aiohttp.ClientResponse:
        """Only a safe request follows a redirect: within its origin, and without credentials."""
        is_safe = request.method in SAFE_METHODS
        send = partial(
            (self._reused if is_safe else self._fresh).request,
            request.method,
            allow_redirects=False,
            skip_auto_headers=["Content-Type"] * (request.body is None),
        )
        url = request.url(base, credentials)
        response = await send(url, headers=request.all_headers(credentials), data=request.body)
        for _ in range(_MOST_REDIRECTS if is_safe and request.body is None else 0):
            if not (target := self._redirection(response)):
                break
            response.release()
            response = await send(target, headers=request.all_headers({}))
        return response

    def _redirection(self, response: aiohttp.ClientResponse) -> URL | None:
        location = response.headers.get("Location")
        if response.status in _REDIRECTS and location and not self.secrets.are_in(location):
            with suppress(ValueError):
                target = response.url.join(URL(location))
                if _origin(target) == _origin(response.url):
                    return target
        return None


def _origin(url: URL) -> tuple[object, ...]:
    return url.scheme, url.user, url.password, url.host, url.port


def _checked(base_url: str) -> str:
    with suppress(ValueError):
        url = URL(base_url.strip())
        if url.scheme in ("http", "https") and url.host and not re.search("[?#@]", base_url):
            return str(url).rstrip("/")
    raise SetupError("its base URL is not http:// or https://, a host and perhaps a path")


def _session(*, reuse: bool) -> aiohttp.ClientSession:
    """Cookies are not kept, since one user's call would carry another's."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not reuse),
        timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_at_most_once],
    )


async def _at_most_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """On these errors aiohttp would send a request again, even a PUT or a DELETE."""
    try:
        return await send(request)
    except _NEVER_SENT:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise InterruptedCallError("the API closed the connection without answering") from error
