"""When two calls are the same, or touch the same resource, however they spell their arguments.

Both go by the `spelling` of the arguments as the tool would take them: defaults are filled in at
any depth, a set has no order, and a numeric string is its number where the schema takes both.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from typing import Any

from toolrail.contracts import USER_FIELD
from toolrail.payloads import storable
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.decoding.values import fraction, integer, spelling
from toolrail_coordinator.core.schemas import compile_schema, forms_of, types_of

_MOST_NESTED_DEFAULTS = 10_000
_FIELD = re.compile(r"\{([^{}]*)\}")
_COLON_THEN_FIELD = re.compile(r":[^{}]*\{")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*+")

_Forms = list[dict[str, Any]]


def are_same(tool: Tool, first: pb.Call, second: pb.Call) -> bool:
    if first.name != second.name:
        return False
    if first.arguments == second.arguments:
        return True
    return essence(tool, first.arguments) == essence(tool, second.arguments)


def essence(tool: Tool, arguments: str) -> str:
    reader = _Reader(compile_schema(tool.parameters or "{}").root)  # a transcript has no tools
    return spelling(reader.read(json.loads(arguments, parse_float=Decimal), reader.root))


def keys_of(tool: Tool, arguments: dict[str, Any], user: str) -> list[str]:
    """The tool's key templates, filled in. Values with colons between them never run together."""
    reader = _Reader(compile_schema(tool.parameters).root)
    forms = _possible(forms_of(reader.root, reader.root), arguments)

    def spell(found: re.Match[str]) -> str:
        value = user if found[1] == USER_FIELD else reader.member(arguments, found[1], forms)
        text = storable(value if isinstance(value, str) else spelling(value))
        # Only where it must be: another tool may name the same key by one parameter.
        if _COLON_THEN_FIELD.search(found.string, found.end()):
            return text.replace("\\", "\\\\").replace(":", "\\:")
        return text

    return sorted({_FIELD.sub(spell, template) for template in tool.keys})


@dataclass(frozen=True, slots=True)
class _Reader:
    root: dict[str, Any]
    filling: tuple[int, ...] = ()
    """The schemas whose defaults are being read. A recursive type's would have no end."""
    nested: Iterator[int] = field(default_factory=count)
    """Counts the defaults within defaults, which a few `$ref`s can double at every level."""

    def read(self, value: Any, schemas: Any) -> Any:
        if not isinstance(value, dict | list | str | Decimal):
            return value
        if not (forms := forms_of(schemas, self.root)):
            return value
        if isinstance(value, dict):
            return self._object(value, _possible(forms, value))
        if isinstance(value, list):
            items = [self.read(each, _of_item(n, forms)) for n, each in enumerate(value)]
            is_set = any(form.get("uniqueItems") for form in forms)
            return sorted(items, key=spelling) if is_set else items
        return _scalar(value, types_of(forms))

    def member(self, value: dict[str, Any], name: str, forms: _Forms) -> Any:
        schemas = _of_member(name, forms)
        if name in value:
            return self.read(value[name], schemas)
        if form := self._with_default(schemas):
            return _Reader(self.root, (*self.filling, id(form)), self.nested).read(
                form["default"], schemas
            )
        return None

    def _object(self, value: dict[str, Any], forms: _Forms) -> dict[str, Any]:
        absent = {name for form in forms for name in form.get("properties", ())} - value.keys()
        filled = [name for name in sorted(absent) if self._with_default(_of_member(name, forms))]
        return {name: self.member(value, name, forms) for name in (*value, *filled)}

    def _with_default(self, schemas: list[Any]) -> dict[str, Any] | None:
        if self.filling and next(self.nested) > _MOST_NESTED_DEFAULTS:
            return None
        forms = forms_of(schemas, self.root)
        return next((e for e in forms if "default" in e and id(e) not in self.filling), None)


def _possible(forms: _Forms, value: dict[str, Any]) -> _Forms:
    """Less the branches of a union that the object's tag or its missing members rule out."""
    return forms if len(forms) < 2 else [form for form in forms if _may_describe(form, value)]


def _may_describe(form: dict[str, Any], value: dict[str, Any]) -> bool:
    for name, each in form.get("properties", {}).items():
        if name in value and isinstance(each, dict):
            options = [each["const"]] if "const" in each else each.get("enum")
            if options and spelling(value[name]) not in map(spelling, options):
                return False
    return all(name in value for name in form.get("required", ()))


def _of_member(name: str, forms: _Forms) -> list[Any]:
    return [e.get("properties", {}).get(name, e.get("additionalProperties")) for e in forms]


def _of_item(place: int, forms: _Forms) -> list[Any]:
    return [e.get("prefixItems", [])[place : place + 1] or e.get("items") for e in forms]


def _scalar(value: str | Decimal, types: set[str]) -> Any:
    if isinstance(value, Decimal):  # only a parameter that also takes a string keeps every digit
        return value if "string" in types or value == int(value) else float(value)
    with suppress(ValueError):
        if "number" in types:
            return fraction(value)
        if "integer" in types and _INTEGER.fullmatch(value):
            return integer(value)
    return value
