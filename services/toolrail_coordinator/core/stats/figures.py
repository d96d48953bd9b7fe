"""From the tallies, as Postgres has added them up, to the figures that clients get."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from toolrail.v1.event_pb2 import Usage
from toolrail.v1.stats_pb2 import AgentStats, CallStats, GetStatsResponse, Share, ToolStats
from toolrail_coordinator.core.stats.buckets import percentiles
from toolrail_coordinator.core.stats.hints import agent_hints, tool_hints
from toolrail_coordinator.core.stats.tally import Kind

_CHARACTERS_PER_TOKEN = 4
_UNDER_WAY = ("running", "waiting")

Histogram = Mapping[int, int]
"""Of those whose duration is known, how many fell in each bucket."""


class Runs(NamedTuple):
    """Runs of one version of an agent that stand one way."""

    agent: str
    version: str
    status: str
    number: int
    last_began: float
    steps: int
    usage: Usage
    histogram: Histogram


class Calls(NamedTuple):
    """Calls of one kind by one version of an agent."""

    agent: str
    version: str
    kind: Kind
    number: int
    characters: int
    histogram: Histogram


@dataclass(frozen=True, slots=True)
class Sums:
    runs: Sequence[Runs]
    calls: Sequence[Calls]


def figures(sums: Sums, tool: str = "") -> GetStatsResponse:
    agents = defaultdict[tuple[str, str], tuple[list[Runs], list[Calls]]](lambda: ([], []))
    for runs in sums.runs:
        agents[runs.agent, runs.version][0].append(runs)
    for calls in sums.calls:
        agents[calls.agent, calls.version][1].append(calls)
    found = [
        _agent(runs, calls, tool)
        for runs, calls in agents.values()
        if not tool or any(tool in (each.kind.tool, each.kind.expected) for each in calls)
    ]
    found.sort(key=lambda each: (each.name, -each.last_time.ToMicroseconds()))
    return GetStatsResponse(agents=found, tools=_tools(sums.calls, tool))


def _agent(runs: Sequence[Runs], calls: Sequence[Calls], tool: str) -> AgentStats:
    statuses = {each.status: each.number for each in runs}
    ended = [each for each in runs if each.status not in _UNDER_WAY]
    stats = AgentStats(
        name=runs[0].agent,
        version=runs[0].version,
        runs=sum(statuses.values()),
        statuses=statuses,
        latency=percentiles(_merged(each.histogram for each in ended)),
        usage=Usage(
            prompt_tokens=sum(each.usage.prompt_tokens for each in runs),
            completion_tokens=sum(each.usage.completion_tokens for each in runs),
            cached_tokens=sum(each.usage.cached_tokens for each in runs),
        ),
        calls=_calls(calls),
        tools=_tools(calls, tool),
    )
    stats.last_time.FromMicroseconds(round(max(each.last_began for each in runs) * 1e6))
    if ended:
        stats.steps_per_run = sum(e.steps for e in ended) / sum(e.number for e in ended)
    stats.hints.extend(agent_hints(stats))
    return stats


def _tools(calls: Iterable[Calls], only: str) -> list[ToolStats]:
    by_version = defaultdict[tuple[str, str], list[Calls]](list)
    for each in calls:
        if not only or each.kind.tool == only:
            by_version[each.kind.tool, each.kind.contract].append(each)
    tools = [
        ToolStats(name=name, version=version, calls=_calls(by_version[name, version]))
        for name, version in sorted(by_version)
    ]
    for tool in tools:
        tool.hints.extend(tool_hints(tool))
    return tools


def _calls(calls: Sequence[Calls]) -> CallStats:
    is_right, is_valid, has_failed = (Counter[bool | None]() for _ in range(3))
    errors, expected = Counter[str](), Counter[str]()
    for each in calls:
        kind, count = each.kind, each.number
        is_right[kind.is_right] += count
        is_valid[kind.is_valid] += count
        has_failed[None if kind.error is None else bool(kind.error)] += count
        if kind.error:
            errors[kind.error] += count
        if kind.expected:
            expected[kind.expected] += count
    return CallStats(
        count=has_failed.total(),
        selection=_share(is_right),
        validity=_share(is_valid),
        failures=_share(has_failed),
        errors=errors,
        expected=expected,
        latency=percentiles(_merged(each.histogram for each in calls)),
        result_tokens=sum(each.characters for each in calls) // _CHARACTERS_PER_TOKEN,
    )


def _share(answers: Counter[bool | None]) -> Share:
    total = answers[True] + answers[False]
    return Share(count=answers[True], total=total, rate=answers[True] / total if total else None)


def _merged(histograms: Iterable[Histogram]) -> Counter[int]:
    merged = Counter[int]()
    for histogram in histograms:
        merged.update(histogram)
    return merged
