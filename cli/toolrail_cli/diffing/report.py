"""Showing a diff, and the waiting runs that it affects."""

from collections.abc import Sequence
from dataclasses import asdict

from toolrail.v1.catalog_view_pb2 import WaitingRun
from toolrail_cli.diffing.apps import Diff
from toolrail_cli.terminal import brief, out

_WIDTH = 300
_HEADINGS = {
    "removed": "Removed",
    "changed": "Changed contracts",
    "added": "Added",
    "kept": "Changed, with the same contract",
}


def document(diff: Diff, runs: Sequence[WaitingRun]) -> dict[str, object]:
    waiting = [
        {
            "session_id": run.session_id,
            "run_id": run.run_id,
            "agent": run.agent,
            "tools": list(run.tools),
            "calls": [
                {"number": each.number, "name": each.name, "is_pending": each.is_pending}
                for each in run.calls
            ],
        }
        for run in runs
    ]
    return {**asdict(diff), "is_breaking": diff.is_breaking, "waiting_runs": waiting}


def print_diff(diff: Diff, runs: Sequence[WaitingRun], limit: int) -> None:
    if diff.refusal:
        _section("Its workers would be refused", [diff.refusal])
    for change, heading in _HEADINGS.items():
        changes = [each for each in diff.changes if each.change == change]
        if changes:
            out.print(f"{heading}:", style="bold")
        for each in changes:
            out.print(f"  {each.kind} {brief(each.name)}")
            for detail in each.details:
                out.print(f"    {brief(detail, _WIDTH)}")
    _section(
        "Agents that would lack a tool",
        [
            f"{each.agent}, of {each.app}, {'' if each.can_start else 'could start no run, and '}"
            f"would lack {', '.join(each.tools)}"
            for each in diff.losses
        ],
    )
    _print_runs(runs, limit)
    if diff.is_breaking:
        out.print(f"Deploying {brief(diff.app)} is a breaking change.", style="bold")
    else:
        verdict = "breaks nothing" if diff.changes else "changes nothing that is published"
        out.print(f"Deploying {brief(diff.app)} {verdict}.", style="bold")


def _print_runs(runs: Sequence[WaitingRun], limit: int) -> None:
    losing, repinning = list[str](), list[str]()
    for run in runs:
        calls = ", ".join(
            f"call {each.number} of {each.name}{' (waits for approval)' * each.is_pending}"
            for each in run.calls
        )
        line = f"{run.session_id}  {run.agent}  {calls or ', '.join(run.tools)}"
        (losing if calls else repinning).append(line)
    _section(
        f"{len(losing)} waiting run(s) would have a call end as `unavailable`. The model may call "
        "again, and an approval does not carry over",
        losing,
        limit,
    )
    _section(
        f"{len(repinning)} waiting run(s) would keep their calls, and then see the new tools",
        repinning,
        limit,
    )


def _section(heading: str, lines: list[str], limit: int | None = None) -> None:
    if lines:
        out.print(f"{heading}:", style="bold")
    for line in (shown := lines[:limit]):
        out.print(f"  {brief(line, _WIDTH)}")
    if len(shown) < len(lines):
        out.print(f"  and {len(lines) - len(shown)} more. Raise --limit.", style="dim")
