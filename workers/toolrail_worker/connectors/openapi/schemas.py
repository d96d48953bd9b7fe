"""From OpenAPI's schemas to plain JSON Schema, as they apply to a request."""

from typing import Any

from toolrail.naming import hashed, is_fit
from toolrail.schemas import Schema, subschemas
from toolrail_worker.connectors.openapi.documents import Document
from toolrail_worker.connectors.vetting import UnsupportedError

_MAPS = ("properties", "patternProperties", "dependentSchemas")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SINGLES = (
    *("items", "contains", "unevaluatedItems", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_KEPT = (
    *("type", "title", "description", "enum", "const", "default", "format", "pattern", "required"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("minContains", "maxContains", "minProperties", "maxProperties", "dependentRequired"),
    *("contentMediaType", "contentEncoding", "examples"),
)
_MOST_DEFINITIONS = 500


class Schemas:
    """Each schema that is referred to is converted once, and goes in the `$defs` of its users."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._references: dict[str, str] = {}
        """By the name that each has in `$defs`."""
        self._converted: dict[str, tuple[Any, list[str]]] = {}

    def inline(self, schema: Any) -> Schema:
        """Converted, with what it refers to in its own place, where a model reads it best."""
        match schema:
            case {"allOf": [only], **rest} if rest.keys() <= {"title", "description"}:
                schema = only | rest if isinstance(only, dict) else schema
        if isinstance(schema, dict) and schema.keys() <= {"title", "$ref", "description"}:
            schema = self._document.node(schema, "schema")
        converted = self._convert({} if schema is None else schema)
        return converted if isinstance(converted, dict) else {"allOf": [converted]}

    def definitions(self, root: Schema) -> Schema:
        found: Schema = {}
        pending = _names_in(root)
        for name in pending:
            if name not in found:
                if name not in self._converted:
                    converted = self._convert(self._document.target(self._references[name]))
                    self._converted[name] = converted, _names_in(converted)
                found[name], further = self._converted[name]
                pending += further
            if len(found) > _MOST_DEFINITIONS:
                raise UnsupportedError(f"it refers to more than {_MOST_DEFINITIONS} schemas")
        return found

    def _convert(self, schema: Any, unsent: frozenset[str] = frozenset()) -> Any:
        """`unsent` names the read-only properties of the `allOf` that it is part of."""
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict) or "$dynamicRef" in schema:
            raise UnsupportedError("one of its schemas is not an object, or has a $dynamicRef")
        if "$ref" in schema and self._document.is_3_0:  # there, no rule counts beside a reference
            schema = {k: v for k, v in schema.items() if k in ("$ref", "description", "nullable")}
        unsent |= self._read_only(schema)
        plain = {key: value for key, value in schema.items() if key in _KEPT}
        for key, value in schema.items():
            if key == "$ref":
                plain[key] = f"#/$defs/{self._name(value)}"
            elif key in _MAPS and isinstance(value, dict):
                plain[key] = {n: self._convert(e) for n, e in value.items() if n not in unsent}
            elif key in _LISTS and isinstance(value, list):
                plain[key] = [self._convert(each, unsent) for each in value]
            elif key in _SINGLES and value is not None:
                plain[key] = self._convert(value)
        if isinstance(required := plain.pop("required", None), list):
            plain["required"] = [e for e in dict.fromkeys(map(str, required)) if e not in unsent]
        if not isinstance(plain.get("examples"), list):
            plain.pop("examples", None)
            plain |= {"examples": [schema["example"]]} if "example" in schema else {}
        if "discriminator" in schema and "oneOf" in plain and "anyOf" not in plain:
            plain["anyOf"] = plain.pop("oneOf")  # the server tells them apart, so they may overlap
        _mend_bounds(plain)
        return _or_null(plain) if schema.get("nullable") is True else plain

    def _name(self, reference: Any) -> str:
        self._document.target(reference)
        name = reference.removeprefix("#/components/schemas/")
        if not is_fit(name):
            name = hashed(reference, name.rpartition("/")[2])
        self._references[name] = reference
        return str(name)

    def _read_only(self, schema: Schema) -> set[str]:
        names, parts, seen = set[str](), [schema], set[int]()
        for part in parts:
            if isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                if "$ref" in part:
                    parts.append(self._document.target(part["$ref"]))
                if isinstance(part.get("allOf"), list):
                    parts += part["allOf"]
                if isinstance(properties := part.get("properties"), dict):
                    names.update(n for n, each in properties.items() if self._is_read_only(each))
        return names

    def _is_read_only(self, schema: Any, depth: int = 3) -> bool:
        if not (isinstance(schema, dict) and depth):
            return False
        target = self._document.target(schema["$ref"]) if "$ref" in schema else None
        members = schema["allOf"] if isinstance(schema.get("allOf"), list) else []
        within = (self._is_read_only(each, depth - 1) for each in (target, *members))
        return schema.get("readOnly") is True or any(within)


def _names_in(schema: Any) -> list[str]:
    return [e["$ref"].removeprefix("#/$defs/") for e in subschemas(schema) if "$ref" in e]


def _mend_bounds(schema: Schema) -> None:
    """In 3.0, `exclusiveMinimum: true` qualifies `minimum`."""
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _or_null(schema: Schema) -> Schema:
    if not schema.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf")):
        return {"anyOf": [schema, {"type": "null"}]}
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema
