"""The usual fix for each figure that is off. A figure that is unknown is never off."""

from collections.abc import Iterator, Mapping

from toolrail.v1.stats_pb2 import AgentStats, CallStats, Hint, Share, ToolStats
from toolrail_coordinator.core.stats.tally import BAD_ARGUMENTS

LEAST_SELECTION = 0.95
LEAST_VALIDITY = 0.9
MOST_STEPS = 3
MOST_FAILURES = 0.1
MOST_P95_SECONDS = 5
MOST_RESULT_TOKENS = 2000

_NOT_THE_TOOLS_FAULT = (*BAD_ARGUMENTS, "denied", "cancelled")
_FIXES = {
    "timeout": "Raise the tool's `timeout`, or let the model ask for less at a time.",
    "crashed": "Look for a native crash or the memory limit in the worker's log.",
    "outcome_unknown": "Raise the tool's `timeout`, and make it `idempotent` if it can be.",
    "unavailable": "Check that a worker serves its queue, and whether its breaker is open.",
    "invalid_output": "Make the tool return what its annotation says.",
    "tool_failed": "Fix the exception, or raise a ToolError that tells the model what to do.",
    "unknown_tool": "Name in the instructions only tools that the agent has, and keep names plain.",
}
_FIX_FOR_OWN_CODE = "Say in the tool's description what must hold before it is called."


def agent_hints(agent: AgentStats) -> Iterator[Hint]:
    calls = agent.calls
    if _is_below(calls.selection, LEAST_SELECTION):
        fix = "Show fewer tools, merge those that overlap, and run `toolrail lint`."
        yield _selection(calls, fix)
    if _is_below(calls.validity, LEAST_VALIDITY):
        yield _validity(calls)
    if agent.steps_per_run > MOST_STEPS:
        yield Hint(
            figure="steps_per_run",
            text=f"A run takes {agent.steps_per_run:.1f} steps (target: 1 to {MOST_STEPS}). "
            "Merge tools that are always called in a row, and have results hold what is needed "
            "next.",
        )
    stopped, failed = agent.statuses.get("stopped", 0), agent.statuses.get("failed", 0)
    if stopped + failed > MOST_FAILURES * agent.runs:
        status, fix = "failed", "Check the model's server."
        if stopped > failed:
            status, fix = "stopped", "Look for a loop before you raise a limit."
        yield Hint(
            figure="statuses",
            text=f"{stopped + failed} of {agent.runs} runs stopped or failed. {fix} "
            f"`toolrail sessions list --status {status}` finds them.",
        )


def tool_hints(tool: ToolStats) -> Iterator[Hint]:
    calls = tool.calls
    if _is_below(calls.selection, LEAST_SELECTION):
        fix = "Say in its description when to use it, and when not to."
        if calls.expected:
            other = _commonest(calls.expected)
            fix = f"{other} was most often meant: say in both descriptions when to use which."
        yield _selection(calls, fix)
    if _is_below(calls.validity, LEAST_VALIDITY):
        yield _validity(calls)
    faults = {code: n for code, n in calls.errors.items() if code not in _NOT_THE_TOOLS_FAULT}
    if sum(faults.values()) > MOST_FAILURES * calls.failures.total:
        code = _commonest(faults)
        yield Hint(
            figure="failures",
            text=f"{faults[code]} of {calls.failures.total} calls failed as {code}. "
            f"{_FIXES.get(code, _FIX_FOR_OWN_CODE)}",
        )
    if (p95 := calls.latency.p95_seconds) > MOST_P95_SECONDS:
        yield Hint(
            figure="latency",
            text=f"One call in 20 takes {p95:.1f} s or more. Cache what it fetches, or split off "
            "the slow part as a tool of its own.",
        )
    succeeded = calls.failures.total - calls.failures.count
    if calls.result_tokens > MOST_RESULT_TOKENS * succeeded > 0:
        yield Hint(
            figure="result_tokens",
            text=f"A result has about {calls.result_tokens // succeeded:,} tokens. Return fewer "
            "fields, take a filter or a limit, or pass it on by reference.",
        )


def _selection(calls: CallStats, fix: str) -> Hint:
    share = calls.selection
    return Hint(
        figure="selection",
        text=f"{share.count} of {share.total} judged calls were of the right tool "
        f"(target: {LEAST_SELECTION:.0%}). {fix}",
    )


def _validity(calls: CallStats) -> Hint:
    share = calls.validity
    fix = "Describe each parameter, use enums for fixed choices, and give the tool `examples`."
    if calls.errors.get("truncated", 0) > calls.errors.get("invalid_arguments", 0):
        fix = "Most were cut off: raise the agent's `max_tokens`, or pass values by reference."
    return Hint(
        figure="validity",
        text=f"{share.count} of {share.total} first tries had valid arguments "
        f"(target: {LEAST_VALIDITY:.0%}). {fix}",
    )


def _is_below(share: Share, target: float) -> bool:
    return share.HasField("rate") and share.rate < target


def _commonest(counts: Mapping[str, int]) -> str:
    return max(sorted(counts), key=counts.__getitem__)
