"""What must stay flat, and whether it did."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

WARM_UP = 0.25
"""The share of the samples that is left out, while pools and caches fill."""
_SLACK = {"MiB": 4, "descriptors": 4, "connections": 4, "processes": 4, "keys": 4}


class Gauges:
    def __init__(self, fleet):
        self._fleet = fleet
        self._roots = {"Postgres": fleet.postgres.pid, "Redis": fleet.redis.child.process.pid}
        for kind, services in (("coordinator", fleet.coordinators), ("worker", fleet.workers)):
            self._roots |= {f"{kind} {n}": each.pid for n, each in enumerate(services, 1)}
        self._samples = []

    async def sample(self):
        sample = {("Redis", "keys"): await self._fleet.redis_command("DBSIZE")}
        for name, pid in self._roots.items():
            root = psutil.Process(pid)
            children = root.children(recursive=True)
            sample[name, "processes"] = 1 + len(children)
            for process in (root, *children):
                who = name if process is root else f"{name}'s child {process.pid}"
                with suppress(psutil.NoSuchProcess, OSError):  # it has just ended
                    sample |= {(who, unit): value for unit, value in _read(process).items()}
        self._samples.append({key: value for key, value in sample.items() if not _is_cache(*key)})

    def thirds(self):
        """For each gauge that lasted, its median in each third of the time after the warm-up."""
        kept = self._samples[int(len(self._samples) * WARM_UP) :]
        values = defaultdict(lambda: ([], [], []))
        for place, sample in enumerate(kept):
            for gauge, value in sample.items():
                values[gauge][3 * place // len(kept)].append(value)
        return {gauge: [*map(median, parts)] for gauge, parts in values.items() if all(parts)}


def is_rising(unit, thirds):
    """A step that then holds, as when a pool grows once, is no trend."""
    first, middle, last = thirds
    return last - first > _SLACK[unit] and min(middle - first, last - middle) > (last - first) / 5


def _is_cache(who, unit):
    """A backend keeps open each table that it has touched, up to a limit of its own."""
    return who.startswith("Postgres's child") and unit == "descriptors"


def _read(process):
    links = []
    for each in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            links.append(str(each.readlink()))
    memory = process.memory_info()
    return {
        "MiB": (memory.rss - memory.shared) / 2**20,  # Postgres's buffers are shared, and bounded
        "descriptors": len(links),
        "connections": sum(each.startswith("socket:") for each in links),
    }
