"""Walking a JSON Schema."""

from collections.abc import Iterator
from typing import Any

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
