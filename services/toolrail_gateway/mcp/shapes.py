"""Tools and results in MCP's shapes."""

import base64
import json
from typing import Any

import mcp_types as mcp
import pydantic_core

from toolrail.files import File
from toolrail.forms import failure_text, input_schema
from toolrail.schemas import object_with
from toolrail.v1.catalog_pb2 import EFFECT_READ, Tool
from toolrail.views import Call

_LIST = "result"
"""Structured content is an object, so a list goes under this key."""


def listed(name: str, tool: Tool) -> mcp.Tool:
    is_read = tool.effect == EFFECT_READ
    return mcp.Tool(
        name=name,
        description=tool.description or None,
        input_schema=input_schema(tool),
        output_schema=_output_schema(tool),
        annotations=mcp.ToolAnnotations(
            read_only_hint=is_read, idempotent_hint=is_read or tool.idempotent
        ),
    )


def result(call: Call, files: list[File]) -> mcp.CallToolResult:
    text = call.result if call.result is not None else failure_text(call.proto.failure)
    shaped = mcp.CallToolResult(
        content=[mcp.TextContent(text=text), *(_content(call, each) for each in files)],
        is_error=bool(call.error),
        _meta={"toolrail/session": call.session_id, "toolrail/call": call.number},
    )
    if not call.error and (structured := _structured(text)) is not None:
        shaped.structured_content = structured
    return shaped


def _output_schema(tool: Tool) -> dict[str, Any] | None:
    """Only where every result is sure to have structured content that fits."""
    match json.loads(tool.output or "{}"):
        case {"type": "object"} as schema:
            return dict(schema)
        case {"type": "array"} as schema:
            return object_with(_LIST, dict(schema))
    return None


def _structured(text: str) -> dict[str, Any] | None:
    try:
        value = pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
    return {_LIST: value} if isinstance(value, list) else value if isinstance(value, dict) else None


def _content(call: Call, file: File) -> mcp.ContentBlock:
    data, kind = base64.b64encode(file.data).decode(), file.media_type
    if kind.startswith("image/"):
        return mcp.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/"):
        return mcp.AudioContent(data=data, mime_type=kind)
    uri = f"toolrail://sessions/{call.session_id}/files/{file.id}"
    return mcp.EmbeddedResource(
        resource=mcp.BlobResourceContents(uri=uri, mime_type=kind, blob=data)
    )
