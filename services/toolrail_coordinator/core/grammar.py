"""A tool's schema, loosened until a grammar can hold it.

The grammar must allow every call that the full schema does, which we enforce ourselves anyway.
"""

import json
from typing import Any

from toolrail.payloads import to_json

# xgrammar gets these wrong or cannot compile them: its length limits forbid quotes and newlines,
# and it anchors patterns. The model reads them in the description instead.
UNSAFE = (
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "multipleOf",
    "patternProperties",
    "propertyNames",
)
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def grammar_safe(parameters: str) -> str:
    """The loosened schema, or empty text if it is safe as it is."""
    schema = json.loads(parameters)
    # At the root, we refuse undeclared parameters ourselves once there is a list of them.
    loosened = _loosen(schema, is_root="properties" in schema)
    return "" if loosened == schema else to_json(loosened)


def _loosen(schema: Any, *, is_root: bool = False) -> Any:
    if isinstance(schema, list):
        return [_loosen(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    loose: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword == "$ref":
            loose[keyword] = str(value).replace("/oneOf/", "/anyOf/")
        elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
            loose[keyword] = {name: _loosen(each) for name, each in value.items()}
        elif keyword not in UNSAFE:
            loose[keyword] = _loosen(value) if keyword in _SCHEMAS else value
    if "oneOf" in loose and "anyOf" not in loose:  # loosened branches may no longer be exclusive
        loose["anyOf"] = loose.pop("oneOf")
    # A grammar closes an object that does not say that it is open.
    is_object = "object" in str(schema.get("type"))  # one type, or a list of them
    is_declared = "additionalProperties" in schema or schema.get("properties")
    if (is_object and not is_declared and not is_root) or "patternProperties" in schema:
        loose["additionalProperties"] = True
    if rules := ", ".join(f"{k}: {to_json(schema[k])}" for k in UNSAFE if k in schema):
        loose["description"] = f"{schema.get('description', '')} ({rules})".lstrip()
    return loose
