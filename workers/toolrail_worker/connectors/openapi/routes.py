"""Which operation a server would take a path for: the most literal, from left to right."""

import glob
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import unquote

from toolrail_worker.connectors.openapi.operations import TEMPLATE


class Routes:
    def __init__(self, routes: Iterable[str]) -> None:
        """Each is like "GET /pets/{id}"."""
        self._patterns = defaultdict[int, dict[str, list[str]]](dict)
        """Of each route's segments, by how many it has."""
        for route in routes:
            segments = TEMPLATE.sub("?*", glob.escape(route)).split("/")
            self._patterns[len(segments)][route] = segments

    def rival(self, method: str, template: str, path: str) -> str | None:
        """The route that would get a request that was written from this template."""
        segments, own = f"{method} {unquote(path)}".split("/"), _rank(f"{method} {template}")
        for route, patterns in self._patterns.get(len(segments), {}).items():
            if all(map(fnmatchcase, segments, patterns)) and _rank(route) > own:
                return route
        return None


def _rank(route: str) -> list[tuple[bool, int]]:
    return [("{" not in each, len(TEMPLATE.sub("", each))) for each in route.split("/")]
