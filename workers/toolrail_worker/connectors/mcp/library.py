"""The four reads through which a model uses a server's resources and prompts."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import Client, MCPError

from toolrail.schemas import Schema
from toolrail_worker.connectors.mcp.results import contents_of, part_of, plain, sole

_CURSOR = {"cursor": {"type": "string", "description": "The `next_cursor` of the page before."}}


@dataclass(frozen=True)
class Reader:
    name: str
    description: str
    properties: Schema
    required: list[str]
    read: Callable[..., Awaitable[Any]]


async def _list_resources(client: Client, cursor: str | None = None) -> Any:
    found: dict[str, Any] = {}
    if page := await _unless_unknown(client.list_resources(cursor=cursor)):
        found |= _page("resources", page.resources, page.next_cursor)
    if not cursor and (templates := await _unless_unknown(client.list_resource_templates())):
        found["templates"] = [plain(each) for each in templates.resource_templates]
    return found


async def _read_resource(client: Client, uri: str) -> Any:
    contents = (await client.read_resource(uri)).contents
    if len(contents) == 1 and isinstance(contents[0], types.TextResourceContents):
        return contents[0].text
    return sole([contents_of(each) for each in contents])


async def _list_prompts(client: Client, cursor: str | None = None) -> Any:
    page = await client.list_prompts(cursor=cursor)
    return _page("prompts", page.prompts, page.next_cursor)


async def _get_prompt(client: Client, name: str, arguments: dict[str, str] | None = None) -> Any:
    messages = (await client.get_prompt(name, arguments)).messages
    return [{"role": each.role, "content": part_of(each.content)} for each in messages]


async def _unless_unknown(request: Awaitable[Any]) -> Any:
    try:
        return await request
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise


def _page(name: str, items: list[Any], cursor: str | None) -> dict[str, Any]:
    return {name: [plain(each) for each in items]} | ({"next_cursor": cursor} if cursor else {})


RESOURCES = (
    Reader(
        "list_resources",
        "List the server's documents and data. Returns their URIs, and templates of further URIs.",
        _CURSOR,
        [],
        _list_resources,
    ),
    Reader(
        "read_resource",
        "Read one of the server's resources. Use when you have its URI; returns text or a file.",
        {"uri": {"type": "string", "description": "A listed URI, or a template filled in."}},
        ["uri"],
        _read_resource,
    ),
)
PROMPTS = (
    Reader(
        "list_prompts",
        "List the server's ready-made prompts. Returns the name and arguments of each.",
        _CURSOR,
        [],
        _list_prompts,
    ),
    Reader(
        "get_prompt",
        "Fill in one of the server's prompts. Use when you have its name; returns its messages.",
        {
            "name": {"type": "string", "description": "The prompt's name, as it is listed."},
            "arguments": {
                "type": "object",
                "additionalProperties": {"type": "string"},
                "description": "The values of its arguments, by name.",
            },
        },
        ["name"],
        _get_prompt,
    ),
)
