"""Asking a server what it has."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import mcp_types as types
from mcp import Client, MCPError

from toolrail.errors import SetupError

MOST_TOOLS = 2000
_MOST_PAGES = 200


@dataclass(frozen=True)
class Listing:
    tools: list[types.Tool]
    has_resources: bool
    has_prompts: bool


async def listing_of(client: Client) -> Listing:
    """Many servers advertise resources and prompts, and have none."""
    capabilities = client.server_capabilities
    return Listing(
        await _tools(client) if capabilities.tools else [],
        has_resources=capabilities.resources is not None
        and (
            await _has(client.list_resources, "resources")
            or await _has(client.list_resource_templates, "resource_templates")
        ),
        has_prompts=capabilities.prompts is not None and await _has(client.list_prompts, "prompts"),
    )


async def _tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MOST_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise SetupError(f"it lists more than {MOST_TOOLS:,} tools or {_MOST_PAGES} pages")


async def _has(ask: Callable[[], Awaitable[object]], field: str) -> bool:
    try:
        return bool(getattr(await ask(), field))
    except MCPError as error:
        if type(error) is not MCPError:  # it has not refused: it has gone
            raise
        return False
