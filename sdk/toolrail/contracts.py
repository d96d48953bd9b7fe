"""The hash that a tool's calls are routed by. Stored runs pin it, so it must never drift."""

import hashlib
import json
from typing import Any

from toolrail.v1.catalog_pb2 import EFFECT_READ, Tool

USER_FIELD = "ctx.user"
"""In a key template, the session's user. No Python parameter can have this name."""


def contract_of(spec: Tool, parameters: dict[str, Any]) -> str:
    effect = "read" if spec.effect == EFFECT_READ else "write"
    terms = [spec.name, without_prose(parameters), effect, spec.idempotent, [*spec.keys]]
    terms += [spec.approval, "check"] if spec.has_check else [spec.approval]
    terms += ["on_cancel"] if spec.hook_seconds else []
    return hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()[:16]


def without_prose(schema: Any) -> Any:
    """The schema less its descriptions, so that rewording one does not change the contract."""
    if isinstance(schema, list):
        return [without_prose(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in ("const", "default", "enum"):  # data, in which a "title" is not prose
            kept[keyword] = value
        elif keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[keyword] = {name: without_prose(each) for name, each in value.items()}
        elif not (keyword in ("description", "title") and isinstance(value, str)):
            kept[keyword] = without_prose(value)
    return kept
