"""Stats as tables, and as JSON."""

from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from toolrail.v1.stats_pb2 import AgentStats, CallStats, GetStatsResponse, Latency, Share, ToolStats
from toolrail_cli.listing import print_table
from toolrail_cli.terminal import brief, out

_CALLS = ["CALLS", "RIGHT TOOL", "VALID", "FAILED"]
_LATENCY = ["P50", "P95", "P99"]


def print_figures(stats: GetStatsResponse) -> None:
    start, end = (f"{t.ToDatetime():%Y-%m-%d %H:%M}" for t in (stats.start_time, stats.end_time))
    if not stats.agents:
        out.print(f"Nothing to count from {start} to {end} UTC. Try an earlier --since.")
        return
    out.print(f"Runs that began from {start} to {end} UTC\n", style="dim")
    print_table(
        ["AGENT", "VERSION", "RUNS", "STEPS", *_CALLS, *_LATENCY, "TOKENS IN", "OUT"],
        map(_agent_row, stats.agents),
    )
    tools = [(agent, tool) for agent in stats.agents for tool in agent.tools]
    if tools:
        out.print()
        print_table(
            ["AGENT", "TOOL", "VERSION", *_CALLS, *_LATENCY, "RESULT TOKENS", "ERRORS"],
            ([_label(agent), *_tool_row(tool)] for agent, tool in tools),
        )
    for agent in stats.agents:
        hints = [hint.text for hint in agent.hints]
        hints += [f"{_label(tool)}: {hint.text}" for tool in agent.tools for hint in tool.hints]
        if hints:
            out.print(f"\nHints for {brief(_label(agent))}", style="yellow")
            out.print("\n".join(f"  {brief(hint, 1000)}" for hint in hints))


def document(value: Any) -> Any:
    """Unlike protobuf's own mapping, it has numbers as numbers, and null for what is unknown."""
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if isinstance(value, Message):
        return {
            field.name: None
            if field.has_presence and not value.HasField(field.name)
            else document(getattr(value, field.name))
            for field in value.DESCRIPTOR.fields
        }
    if isinstance(value, str | int | float):
        return value
    return dict(sorted(value.items())) if hasattr(value, "items") else list(map(document, value))


def _agent_row(agent: AgentStats) -> list[str]:
    return [
        agent.name,
        _version(agent),
        f"{agent.runs:,}",
        f"{agent.steps_per_run:.1f}" if agent.HasField("steps_per_run") else "unknown",
        *_shares(agent.calls),
        *_percentiles(agent.latency),
        f"{agent.usage.prompt_tokens:,}",
        f"{agent.usage.completion_tokens:,}",
    ]


def _tool_row(tool: ToolStats) -> list[str]:
    calls = tool.calls
    errors = sorted(calls.errors.items(), key=lambda each: (-each[1], each[0]))
    return [
        _name(tool),
        _version(tool),
        *_shares(calls),
        *_percentiles(calls.latency),
        f"{calls.result_tokens:,}",
        ", ".join(f"{count:,} {code}" for code, count in errors),
    ]


def _shares(calls: CallStats) -> list[str]:
    judged = f" of {calls.selection.total:,}" if calls.selection.total else ""
    selection, validity, failures = map(_percent, (calls.selection, calls.validity, calls.failures))
    return [f"{calls.count:,}", selection + judged, validity, failures]


def _percent(share: Share) -> str:
    return f"{share.rate:.1%}" if share.HasField("rate") else "unknown"


def _percentiles(latency: Latency) -> list[str]:
    return [
        "-" if not each else f"{each * 1000:.3g} ms" if each < 0.9995 else f"{each:,.1f} s"
        for each in (latency.p50_seconds, latency.p95_seconds, latency.p99_seconds)
    ]


def _name(of: AgentStats | ToolStats) -> str:
    return of.name or "(no such tool)"


def _version(of: AgentStats | ToolStats) -> str:
    return of.version[:8] or "-"


def _label(of: AgentStats | ToolStats) -> str:
    return f"{_name(of)}@{_version(of)}" if of.version else _name(of)
