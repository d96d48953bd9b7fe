"""From what a server answers to a result, or to a failure that the model reads."""

import base64
import json
from contextlib import suppress
from typing import Any

import httpx2
import mcp_types as types
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError

from toolrail.errors import ToolError
from toolrail.files import File
from toolrail_worker.connectors.mcp.link import unavailable
from toolrail_worker.connectors.vetting import file_of, one_line
from toolrail_worker.outcomes import InterruptedCallError

Contents = types.TextResourceContents | types.BlobResourceContents

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)


def result_of(result: types.CallToolResult) -> Any:
    """Structured content stands for the text that only repeats it."""
    structured = result.structured_content
    parts = [part_of(each) for each in result.content]
    if result.is_error:
        said = [each for each in parts if isinstance(each, str)]
        said += [] if said or structured is None else [json.dumps(structured, ensure_ascii=False)]
        raise ToolError("tool_error", "\n".join(said) or "The tool failed, and did not say why.")
    if structured is None:
        return "\n".join(parts) if all(isinstance(each, str) for each in parts) else sole(parts)
    if not (others := _unrepeated(parts, structured)):
        return structured
    files = {base64.b64encode(e.data).decode(): e for e in others if isinstance(e, File) and e.data}
    structured = _without_blobs(structured, files) if files else structured
    return {"structured": structured, "content": others}


def part_of(block: types.ContentBlock) -> Any:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type)
        case types.EmbeddedResource():
            return contents_of(block.resource)
        case types.ResourceLink():
            return plain(block)


def contents_of(contents: Contents) -> dict[str, Any] | File:
    if isinstance(contents, types.BlobResourceContents):
        return _file(contents.blob, contents.mime_type, contents.uri.rpartition("/")[2])
    return plain(contents)


def plain(model: Any) -> dict[str, Any]:
    """Less what is meant for a user interface."""
    unwanted = {"meta", "icons", "annotations"}
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=unwanted))


def sole(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else parts


def failure_of(error: MCPError, http_status: int, *, is_repeatable: bool) -> Exception:
    if isinstance(error.__cause__, _NEVER_SENT):
        return unavailable("cannot be reached")
    if http_status in (401, 403):
        message = f"The tool's server refused its credentials (HTTP {http_status}). Tell the user."
        return ToolError("unavailable", message)
    if http_status == 429:
        return unavailable("is limiting requests")
    if isinstance(error, ConnectionClosedError):
        return InterruptedCallError("its MCP server went away")
    # A proxy's code for a server that went away, but also many servers' for any failure.
    if error.code == types.CONNECTION_CLOSED and not 400 <= http_status < 500:
        return InterruptedCallError(f"its MCP server said: {one_line(error.message, 1000)}")
    if http_status > 500 or http_status == 202:
        return InterruptedCallError(f"its MCP server answered HTTP {http_status}")
    if error.code == types.INVALID_PARAMS:
        return ToolError("invalid_arguments", error.message)
    is_refusal = error.code in (types.METHOD_NOT_FOUND, types.INVALID_REQUEST)
    warning = "" if is_refusal or is_repeatable else "It may have partly taken effect. "
    return ToolError("tool_error", f"{warning}The server said: {error.message}")


def unusable(why: str) -> ToolError:
    return ToolError("invalid_output", f"The call ran, but its result {why}. Do not repeat it.")


def _file(encoded: str, media_type: str | None, name: str | None = None) -> File:
    try:
        return file_of(base64.b64decode("".join(encoded.split()), validate=True), media_type, name)
    except ValueError:
        raise unusable("holds a file that is not base64") from None


def _unrepeated(parts: list[Any], structured: Any) -> list[Any]:
    """SDKs wrap a value that is not an object, as in {"result": 3}, and write a list by items."""
    fields = list(structured.values()) if isinstance(structured, dict) else []
    inner = fields[0] if len(fields) == 1 else structured
    if isinstance(inner, list) and len(inner) == len(parts) and all(map(_spells, parts, inner)):
        return []
    return [each for each in parts if not (_spells(each, structured) or _spells(each, inner))]


def _spells(part: Any, value: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(part, str) and (part == value or json.loads(part) == value)
    return False


def _without_blobs(value: Any, files: dict[str, File]) -> Any:
    """Some servers repeat a file's base64 in their structured content."""
    match value:
        case dict():
            return {key: _without_blobs(each, files) for key, each in value.items()}
        case list():
            return [_without_blobs(each, files) for each in value]
    return files.get(value, value) if isinstance(value, str) else value
