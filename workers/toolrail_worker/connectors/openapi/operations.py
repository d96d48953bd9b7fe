"""One operation: the arguments that the model gives, and where each goes."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from toolrail.naming import fit_names
from toolrail.schemas import Schema
from toolrail_worker.connectors.openapi.bodies import Body, kind_of, read_body
from toolrail_worker.connectors.openapi.documents import Document, Node
from toolrail_worker.connectors.openapi.schemas import Schemas
from toolrail_worker.connectors.openapi.security import Place, Security
from toolrail_worker.connectors.openapi.styles import STYLES, Style
from toolrail_worker.connectors.vetting import UnsupportedError, prose

BODY = "body"
TEMPLATE = re.compile(r"\{([^{}/]+)\}")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_IGNORED_HEADERS = ("accept", "content-type", "authorization", "content-length")
_STEERING_HEADER = re.compile(
    r"host|cookie|connection|upgrade|te|transfer-encoding|proxy-.*|forwarded|x-forwarded-host"
    r"|x-(http-)?method(-override)?|x-(original|rewrite)-url"
)


@dataclass(frozen=True)
class Parameter:
    location: str
    style: Style
    schema: Schema
    is_required: bool


class Operation:
    """Raises UnsupportedError."""

    def __init__(
        self,
        method: str,
        path: str,
        item: Node,
        document: Document,
        schemas: Schemas,
        security: Security,
    ) -> None:
        self.method, self.path = method.upper(), path
        self.omissions: list[str] = []
        """What it works without."""
        self._document, self._schemas = document, schemas
        self._node = node = document.node(item[method], "operation")
        if self.method == "TRACE":
            raise UnsupportedError("TRACE would echo the credentials")
        if not re.fullmatch(r"/[^?#]*", path):
            raise UnsupportedError("its path does not start with /, or holds ? or #")
        if node.get("callbacks"):
            self.omissions.append("its callbacks")

        declared = {
            (str(each.get("in")), str(each.get("name"))): each
            for holder in (item, node)
            for each in document.nodes(holder.get("parameters"), "parameters")
        }
        for name in TEMPLATE.findall(path):
            declared.setdefault(("path", name), {"schema": {"type": "string"}})
        self.schemes = security.schemes_of(node, list(declared))
        shown = {
            place: self._parameter(place, each)
            for place, each in declared.items()
            if not security.reserves(*place) and self._is_for_the_model(place, each)
        }
        self._request_body = document.node(node.get("requestBody"), "requestBody")
        content = document.node(self._request_body.get("content"), "content")
        self.body: Body | None = read_body(content, document, schemas) if content else None
        self.parameters = _by_argument(shown, has_body=bool(self.body))
        self.servers = node.get("servers") or item.get("servers") or document.root.get("servers")
        self.accept = self._accept()

    @property
    def description(self) -> str:
        parts = [prose(self._node.get(key)) for key in ("summary", "description")]
        text = "\n\n".join(dict.fromkeys(filter(None, parts))) or f"{self.method} {self.path}"
        return f"Deprecated. {text}" if self._node.get("deprecated") is True else text

    def schema(self) -> Schema:
        properties = {name: each.schema for name, each in self.parameters.items()}
        required = [name for name, each in self.parameters.items() if each.is_required]
        if self.body:
            properties[BODY] = _described(self.body.schema, self._request_body)
            required += [BODY] * (self._request_body.get("required") is True)
        root: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
        extras = {"required": required, "$defs": self._schemas.definitions(root)}
        return root | {key: value for key, value in extras.items() if value}

    def find_files(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self.body and arguments.get(BODY) is not None:
            return arguments | {BODY: self.body.find_files(arguments[BODY])}
        return arguments

    def _is_for_the_model(self, place: Place, node: Node) -> bool:
        location, name = place
        if location == "path":
            return f"{{{name}}}" in self.path
        if location == "header" and name.lower() == "authorization":
            self.omissions.append(f"the header {name}. Give that in `headers`")
        if location != "header" or not _STEERING_HEADER.fullmatch(name.lower()):
            return location != "header" or name.lower() not in _IGNORED_HEADERS
        what = f"the header {name}, which could send a request elsewhere"
        if node.get("required"):
            raise UnsupportedError(f"it needs {what}. Give that in `headers`")
        self.omissions.append(what)
        return False

    def _parameter(self, place: Place, node: Node) -> Parameter:
        location, name = place
        if location not in STYLES or (location != "path" and not node.get("name")):
            raise UnsupportedError(f"its parameter {name:.100} has no name or no known location")
        if (kind := node.get("style", STYLES[location][0])) not in STYLES[location]:
            raise UnsupportedError(f"its {location} parameter {name:.100} has the style {kind}")
        if location == "header" and not _TOKEN.fullmatch(name):
            raise UnsupportedError(f"{name!r:.100} cannot be a header's name")
        holder, is_json = node, False
        for media_type, media in self._document.node(node.get("content"), "content").items():
            holder, is_json = self._document.node(media, "content"), kind_of(media_type) == "json"
        style = Style(
            name,
            kind,
            explode=bool(node.get("explode", kind == "form")),
            is_json=is_json,
            allows_reserved=location == "query" and node.get("allowReserved") is True,
        )
        schema = _described(self._schemas.inline(holder.get("schema")), node)
        return Parameter(
            location, style, schema, location == "path" or node.get("required") is True
        )

    def _accept(self) -> str:
        """JSON, where there is a choice."""
        offered = dict.fromkeys(
            media_type
            for status, each in self._document.node(
                self._node.get("responses"), "responses"
            ).items()
            if status.startswith("2")
            and isinstance(each, dict)
            and str(each.get("$ref", "#")).startswith("#")
            for media_type in self._document.node(
                self._document.node(each, "response").get("content"), "content"
            )
            if media_type.isprintable()
        )
        return ", ".join([e for e in offered if kind_of(e) == "json"] or offered) or "*/*"


def _described(schema: Schema, holder: Node) -> Schema:
    description = prose(holder.get("description"))
    return schema | {"description": description} if description else schema


def _by_argument(parameters: dict[Place, Parameter], *, has_body: bool) -> dict[str, Parameter]:
    """Those that share a name are told apart by their location, as `id_path` and `id_query`."""
    uses = Counter([name for _, name in parameters] + [BODY] * has_body)
    wanted = {
        f"{location} {name}": f"{name}_{location}" if uses[name] > 1 else name
        for location, name in parameters
    }
    names = fit_names(wanted | ({BODY: BODY} if has_body else {}))
    return {names[f"{location} {name}"]: each for (location, name), each in parameters.items()}
