"""Walking and wrapping a JSON Schema."""

import json
import re
from collections.abc import Iterator
from typing import Any

from toolrail.payloads import to_json

Schema = dict[str, Any]

_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_PLACES = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)


def subschemas(schema: Any) -> Iterator[Schema]:
    """The schema and all those within it, each of which may be changed as it is given.

    A property's name and the data in `enum` or `default` are never taken for keywords.
    """
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in _MAPS and isinstance(value, dict):
                yield from subschemas(list(value.values()))
            elif keyword in _PLACES:
                yield from subschemas(value)


def object_with(name: str, schema: Schema) -> Schema:
    """The schema of an object with this one value. References in it lead where they did."""
    moved = re.sub(
        r'"\$ref":"#(?!/\$defs/|/definitions/)', rf"\g<0>/properties/{name}", to_json(schema)
    )
    inner = json.loads(moved)
    shared = {each: inner.pop(each) for each in ("$defs", "definitions") if each in inner}
    return {"type": "object", "properties": {name: inner}, "required": [name]} | shared
