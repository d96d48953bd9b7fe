"""A request's body: which of its media types is used, what the model gives, and the bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import aiohttp
from pydantic import TypeAdapter

from toolrail.files import File
from toolrail.payloads import to_json
from toolrail.schemas import Schema
from toolrail_worker.connectors.openapi.documents import Document, Node
from toolrail_worker.connectors.openapi.schemas import Schemas
from toolrail_worker.connectors.openapi.styles import Style, as_text, refusal
from toolrail_worker.connectors.vetting import UnsupportedError

Kind = Literal["json", "form", "multipart", "text", "file"]

_FILE = TypeAdapter(File)
_FILE_SCHEMA = _FILE.json_schema()
_KINDS: dict[Kind, str] = {
    "json": r"[\w.-]+/([\w.+-]+\+)?json",
    "form": "application/x-www-form-urlencoded",
    "multipart": "multipart/form-data",
    "text": r"text/[\w.+-]+|[\w.-]+/([\w.+-]+\+)?(xml|yaml)",
    "file": r"(?!multipart/)[\w.*-]+/[\w.+*-]+",
}
"""In order of preference."""


def kind_of(media_type: str) -> Kind | None:
    essence = media_type.partition(";")[0].strip().lower()
    return next((kind for kind, form in _KINDS.items() if re.fullmatch(form, essence)), None)


@dataclass
class Body:
    kind: Kind
    media_type: str
    schema: Schema
    styles: dict[str, Style] = field(default_factory=dict)
    """Of a form's fields, where the file gives one."""
    files: list[str] = field(default_factory=list)
    """The parts that are files."""

    def find_files(self, value: Any) -> Any:
        if self.kind == "file":
            return _FILE.validate_python(value)
        return (
            value | {n: _files_in(value[n]) for n in self.files if n in value}
            if self.files
            else value
        )

    def payload(self, value: Any) -> aiohttp.Payload:
        media_type = self.media_type
        match self.kind:
            case "json":
                data = to_json(value).encode()
            case "form":
                pairs = [p for name, each in value.items() for p in self._pairs(name, each)]
                data = "&".join(map("=".join, pairs)).encode()
            case "multipart":
                return _multipart(value)
            case "text":
                data = value.encode()
            case "file":
                data = value.data
                media_type = value.media_type if "*" in media_type else media_type
        return aiohttp.BytesPayload(data, content_type=media_type)

    def _pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        plain = Style(name, "form", explode=True, is_json=isinstance(value, dict))
        return self.styles.get(name, plain).pairs(value)


def read_body(content: Node, document: Document, schemas: Schemas) -> Body:
    faults = []
    for kind in _KINDS:
        for media_type in (each for each in content if kind_of(each) == kind):
            try:
                media = document.node(content[media_type], "body")
                return _body(kind, media_type, media, document, schemas)
            except UnsupportedError as error:
                faults.append(error)
    raise faults[0] if faults else UnsupportedError(f"its body is {', '.join(content):.200}")


def _body(kind: Kind, media_type: str, media: Node, document: Document, schemas: Schemas) -> Body:
    given = media.get("schema")
    schema = schemas.inline(_with_files_in_place(given, document) if kind == "multipart" else given)
    is_opaque = schema.get("type", "string") == "string" and not schema.keys() & {
        "properties",
        "allOf",
        "anyOf",
        "oneOf",
    }
    if media_type == "*/*" and not _is_binary(schema):  # as Spring's generator writes JSON bodies
        return Body("json", "application/json", schema)
    if kind in ("text", "file"):
        if not is_opaque:
            raise UnsupportedError(f"its body is structured {media_type}, not JSON or a form")
        is_file = kind == "file" or _is_binary(schema)
        return (
            Body("file", media_type, _FILE_SCHEMA)
            if is_file
            else Body(kind, media_type, schema | {"type": "string"})
        )
    body = Body(kind, media_type, schema if kind == "json" else schema | {"type": "object"})
    if kind == "form":
        for name, each in document.node(media.get("encoding"), "encoding").items():
            if (encoding := document.node(each, "encoding")).keys() & {"style", "explode"}:
                style = str(encoding.get("style", "form"))
                body.styles[name] = Style(
                    name, style, bool(encoding.get("explode", style == "form"))
                )
    if kind == "multipart":
        body.files = list(dict.fromkeys(_mark_files(schema)))
    return body


def _with_files_in_place(schema: Any, document: Document) -> Any:
    """A form's schema in which no `$ref` hides a part that is a file."""

    def resolved(value: Any) -> Any:
        return document.node(value, "schema") if isinstance(value, dict) else value

    def part(value: Any) -> Any:
        if isinstance(node := resolved(value), dict) and _is_binary(resolved(node.get("items"))):
            return node | {"items": resolved(node["items"])}
        return node if _is_binary(node) else value

    if not isinstance(form := resolved(schema), dict):
        return form
    if isinstance(parts := form.get("properties"), dict):
        form = form | {"properties": {name: part(each) for name, each in parts.items()}}
    if isinstance(members := form.get("allOf"), list):
        form = form | {"allOf": [_with_files_in_place(each, document) for each in members]}
    return form


def _mark_files(form: Schema) -> Iterator[str]:
    """Give each part that is a file a reference's schema, and yield its name."""
    for name, part in (parts := form.get("properties", {})).items():
        if _is_binary(part):
            parts[name] = _FILE_SCHEMA
        elif isinstance(part, dict) and _is_binary(part.get("items")):
            parts[name] = part | {"items": _FILE_SCHEMA}
        else:
            continue
        yield name
    for member in form.get("allOf", ()):
        if isinstance(member, dict):
            yield from _mark_files(member)


def _is_binary(schema: Any) -> bool:
    if not isinstance(schema, dict) or "contentEncoding" in schema:
        return False
    is_declared = schema.get("format") == "binary" or "contentMediaType" in schema
    return is_declared or any(map(_is_binary, schema.get("anyOf", ())))


def _files_in(value: Any) -> Any:
    if isinstance(value, list):
        return [_FILE.validate_python(each) for each in value]
    return None if value is None else _FILE.validate_python(value)


def _multipart(fields: dict[str, Any]) -> aiohttp.Payload:
    form = aiohttp.FormData(default_to_multipart=True, quote_fields=False)
    for name, value in fields.items():
        if not name.isprintable():
            raise refusal("body", "a field's name holds a control character")
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, File):
                form.add_field(
                    name, each.data, content_type=each.media_type, filename=each.name or name
                )
            elif each is not None:
                media_type = "application/json" if isinstance(each, dict | list) else None
                form.add_field(name, as_text(each), content_type=media_type)
    return form()
