"""What is published and how it does: agents, tools and workers."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import TypeVar

from starlette.responses import Response

from toolrail.errors import RequestError
from toolrail.v1.catalog_view_pb2 import GetCatalogResponse
from toolrail.v1.stats_pb2 import AgentStats, GetStatsResponse, ToolStats
from toolrail_gateway.console.paging import page_of
from toolrail_gateway.console.visits import Visit, invalid

S = TypeVar("S", AgentStats, ToolStats)

WINDOWS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}
_TOOLS = 100


async def agents(visit: Visit) -> Response:
    catalog, stats = await _catalog_and_stats(visit)
    current, figures = {each.agent.name: each for each in catalog.agents}, _by_name(stats.agents)
    names = sorted(current.keys() | figures.keys(), key=lambda name: (name not in figures, name))
    return visit.page("agents", names=names, current=current, figures=figures, windows=WINDOWS)


async def tools(visit: Visit) -> Response:
    catalog, stats = await _catalog_and_stats(visit)
    wanted = visit.text("name").strip().casefold()
    found = [each for each in catalog.tools if wanted in each.tool.name.casefold()]
    return visit.page(
        "tools",
        tools=page_of(found, _TOOLS, visit.integer("page", 1)),
        figures={(each.name, each.version): each for each in stats.tools},
        windows=WINDOWS,
    )


async def tool(visit: Visit) -> Response:
    name = visit.request.path_params["name"]
    catalog, stats = await _catalog_and_stats(visit, name)
    for each in catalog.tools:
        if each.tool.name == name:
            figures = _by_name(stats.tools)[name]
            return visit.page("tool", current=each, figures=figures, windows=WINDOWS)
    raise RequestError("NOT_FOUND", f"No worker has published a tool named {name[:100]!r}.")


async def workers(visit: Visit) -> Response:
    return visit.page("workers", versions=(await visit.caller.get_catalog()).versions)


async def _catalog_and_stats(
    visit: Visit, tool: str | None = None
) -> tuple[GetCatalogResponse, GetStatsResponse]:
    if not (window := WINDOWS.get(visit.text("window") or "day")):
        raise invalid(f"`window` must be one of: {', '.join(WINDOWS)}.")
    return await asyncio.gather(
        visit.caller.get_catalog(with_findings=True),
        visit.caller.get_stats(since=window, tool=tool),
    )


def _by_name(figures: Iterable[S]) -> defaultdict[str, list[S]]:
    versions: defaultdict[str, list[S]] = defaultdict(list)
    for each in figures:
        versions[each.name].append(each)
    return versions
