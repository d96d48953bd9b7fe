"""Findings, for a person."""

from collections.abc import Sequence

from toolrail_cli.terminal import brief, out
from toolrail_coordinator.lint.findings import Finding

_LONGEST_LINE = 2000


def print_findings(app: str, findings: Sequence[Finding]) -> None:
    for subject in dict.fromkeys(each.subject for each in findings):
        _print(subject, style="bold")
        for each in findings:
            if each.subject == subject:
                where = f", parameter {each.parameter}" if each.parameter else ""
                _print(f"{each.rule}{where}: {each.problem}", indent=2)
                _print(f"Fix: {each.fix}", indent=4, style="dim")
        out.print()
    _print(f"{len(findings) or 'No'} finding{'' if len(findings) == 1 else 's'} in {app}.")


def _print(line: str, *, indent: int = 0, style: str | None = None) -> None:
    out.print(" " * indent + brief(line, _LONGEST_LINE), style=style)
