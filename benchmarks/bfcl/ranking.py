"""How often the right tool is among those shown, with all the tools of a set in one catalog."""

import json
import re
import statistics
import time
from collections import Counter

from benchmarks.bfcl.cases import Case, Json, load
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.ranking import Index

SHOWN = 19
"""The model sees 20 tools, of which one searches for more."""
TARGET = 0.95
_HAN = re.compile("[\u4e00-\u9fff]")


def catalog_of(cases: list[Case]) -> dict[str, Tool]:
    """Each distinct definition, by its JSON.

    BFCL gives one name to different tools, and a catalog cannot. So a name gets a `-`, which is
    no term, for each earlier definition that has it, and a namesake of the right tool is a miss.
    """
    catalog: dict[str, Tool] = {}
    namesakes = Counter[str]()
    for definition in (each for case in cases for each in case.tools):
        if (key := _key(definition)) not in catalog:
            name = definition["name"]
            catalog[key] = Tool(
                name=name + "-" * namesakes[name],
                description=definition["description"],
                parameters=json.dumps(definition["parameters"]),
            )
            namesakes[name] += 1
    return catalog


def measure(title: str, cases: list[Case], catalog: dict[str, Tool]) -> float:
    """Prints a row of the table, and returns the share of questions whose tools are all shown."""
    started = time.perf_counter()
    index = Index(list(catalog.values()))
    building = time.perf_counter() - started
    hits, by_name, seconds = Counter[int](), 0, []
    for case in cases:
        started = time.perf_counter()
        ranked = index.rank(case.question, SHOWN)
        seconds.append(time.perf_counter() - started)
        right = {catalog[_key(case.tool(name))].name for name, _ in case.answer}
        hits.update(most for most in (1, 5, SHOWN) if right <= set(ranked[:most]))
        by_name += {name for name, _ in case.answer} <= {name.rstrip("-") for name in ranked}
    counts = [hits[1], hits[5], hits[SHOWN], by_name]
    shares = [f"{count} ({count / len(cases):.1%})" for count in counts]
    timings = [f"{building * 1000:.0f} ms", f"{statistics.median(seconds) * 1000:.2f} ms"]
    print(f"| {title}", len(catalog), len(cases), *shares, *timings, sep=" | ", end=" |\n")
    return hits[SHOWN] / len(cases)


def check_ranking() -> bool:
    """Whether `multiple`, the only set that the ranking is tuned on, meets the target."""
    Index([])  # loads the library, which is no part of the time to build
    shares = f"First | In 5 | In {SHOWN} | It or a namesake in {SHOWN}"
    print(f"| Set | Tools | Questions | {shares} | Build | Median query |")
    print("|---" * 9 + "|")
    tuned, untuned = load("multiple"), load("live_multiple")
    share = measure("multiple", tuned, catalog_of(tuned))
    measure("live_multiple", untuned, catalog_of(untuned))
    live = untuned + load("live_simple", "live_parallel", "live_parallel_multiple")
    chinese = [case for case in live if _HAN.search(case.question)]
    measure("live sets, questions with Chinese", chinese, catalog_of(live))
    return share >= TARGET


def _key(definition: Json) -> str:
    return json.dumps(definition, sort_keys=True)
