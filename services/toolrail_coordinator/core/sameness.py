"""When two calls are the same, or touch the same resource, however they spell their arguments."""

import json
import re
from decimal import Decimal
from typing import Any

from toolrail.payloads import storable, to_json
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.schemas import compile_schema


def are_same(tool: Tool, first: pb.Call, second: pb.Call) -> bool:
    if first.name != second.name:
        return False
    defaults = compile_schema(tool.parameters).defaults
    return bool(defaults | json.loads(first.arguments) == defaults | json.loads(second.arguments))


def keys_of(tool: Tool, arguments: dict[str, Any]) -> list[str]:
    """The tool's key templates, filled in."""
    values = compile_schema(tool.parameters).defaults | arguments

    def spell(field: re.Match[str]) -> str:
        value = _normal(values.get(field[1]))
        return storable(value) if isinstance(value, str) else to_json(value)

    return sorted({re.sub(r"\{([^{}]*)\}", spell, template) for template in tool.keys})


def _normal(value: Any) -> Any:
    """One spelling for equal values: 7 and 7.0 are one resource."""
    if isinstance(value, dict):
        return {key: _normal(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normal(each) for each in value]
    if isinstance(value, float | Decimal):
        return int(value) if value == int(value) else float(value)
    return value
