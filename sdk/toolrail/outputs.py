"""A tool's declared output, as the JSON Schema of what `to_json` makes of its results."""

import enum
import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import PydanticOmit

from toolrail.errors import DefinitionError
from toolrail.payloads import to_json
from toolrail.schemas import Schema, subschemas
from toolrail.signatures import ToolSchema, return_hint

# JSON Schema reads these more narrowly than Python does: its `\w` is ASCII, and keys are strings.
_READ_DIFFERENTLY = ("pattern", "patternProperties", "propertyNames", "multipleOf", "uniqueItems")
_BOUNDS = ("minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NOT_RULES = ("title", "default", "discriminator")


def declared_output(owner: str, output: Any) -> str:
    """`output` is a JSON Schema or a type. Empty text stands for any result."""
    try:
        schema = output if isinstance(output, dict) else _schema_of(output)
        return to_json(schema) if schema else ""
    except Exception as error:
        raise DefinitionError(
            f"`output` of {owner} has no JSON form. Use a JSON Schema, or a type such as a "
            "dataclass or a Pydantic model."
        ) from error


def hinted_output(function: Callable[..., Any]) -> str:
    """A return hint is not always meant for us, so one that we cannot read declares nothing."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return declared_output("", return_hint(function))
    return ""


def _schema_of(hint: Any) -> Schema:
    schema = TypeAdapter(hint).json_schema(mode="serialization", schema_generator=_ResultSchema)
    for each in subschemas(schema):
        _loosen(each)
    return schema


def _loosen(schema: Schema) -> None:
    """Every value of the type must pass, or a write that worked would be reported as faulty."""
    for keyword in (*_READ_DIFFERENTLY, *_NOT_RULES):
        schema.pop(keyword, None)
    if "format" in schema:  # the length of bytes or of a secret is not that of its text
        schema.pop("minLength", None)
        schema.pop("maxLength", None)
    if "properties" in schema:  # a subclass may have more fields
        schema.pop("additionalProperties", None)
    if schema.get("type") in ("integer", "number") and "enum" not in schema:  # a bool is an int
        schema["type"] = [schema["type"], "boolean"]
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")


class _ResultSchema(ToolSchema):
    """A result is written by its own class, not by the hint.

    So the aliases, serializers and computed fields of a plain dataclass or a TypedDict apply only
    when a model holds it. Nothing is promised of what depends on that.
    """

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        try:
            return super().generate_inner(schema)
        except PydanticOmit:  # `SkipJsonSchema` hides a value that is written all the same
            return {}

    def ser_schema(self, schema: Any) -> JsonSchemaValue | None:
        home = getattr(schema.get("function"), "__module__", "pydantic.")
        is_pydantics = home.startswith(("pydantic.", "pydantic_core."))
        return super().ser_schema(schema) if is_pydantics else {}

    def field_is_required(self, field: Any, total: bool) -> bool:
        is_sure = field["type"] == "model-field" or not field.get("serialization_alias")
        return is_sure and super().field_is_required(field, total)

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        return super().dataclass_args_schema(schema | {"computed_fields": []})

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        generated = self.generate_inner(schema["schema"])
        if "default" not in schema:
            return generated
        try:  # a default is not validated, as in `note: str = None`
            return {"anyOf": [generated, {"const": json.loads(to_json(schema["default"]))}]}
        except ValueError:
            return generated

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        generated = super().function_after_schema(schema)  # its bounds hold before the function
        return {keyword: value for keyword, value in generated.items() if keyword not in _BOUNDS}

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        is_flag = issubclass(schema["cls"], enum.Flag)  # its members combine
        return {"type": "integer"} if is_flag else super().enum_schema(schema)
