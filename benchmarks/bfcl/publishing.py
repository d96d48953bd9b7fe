"""Publishing tools under their own names, though BFCL gives one name to many different tools.

A catalog has one current tool for each name, so they go out as successive versions of one app.
"""

import json
import signal
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

from benchmarks.bfcl.cases import Json
from tests.rig.fleet import Fleet

T = TypeVar("T")


def without_clashes(items: Iterable[T], tools_of: Callable[[T], list[Json]]) -> list[list[T]]:
    """The items in groups, within each of which a name means one tool."""
    groups: list[tuple[list[T], dict[str, str]]] = []
    for item in items:
        tools = {tool["name"]: json.dumps(tool) for tool in tools_of(item)}
        for members, taken in groups:
            if all(taken.get(name, tool) == tool for name, tool in tools.items()):
                members.append(item)
                taken.update(tools)
                break
        else:
            groups.append(([item], tools))
    return [members for members, _ in groups]


@asynccontextmanager
async def published(fleet: Fleet, agents: list[Json]) -> AsyncIterator[None]:
    """A worker serves these agents, each given as `Agent`'s keywords, until the block ends.

    Raises:
        SetupError: The worker could not publish them.
    """
    (file := fleet.folder / "agents.json").write_text(json.dumps(agents))
    worker = await fleet.worker("benchmarks.bfcl.app", BFCL_AGENTS=file)
    yield
    worker.signal(signal.SIGINT)
    await worker.exit_status()
