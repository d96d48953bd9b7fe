"""The standings as a Markdown table."""

from collections.abc import Sequence

from benchmarks.standings import Standing
from benchmarks.systems import SYSTEMS

_MET = ("no", "goal", "stretch")


def render(standings: Sequence[Standing], *, goals: bool = True) -> str:
    """A column for each system, and then, if Toolrail had a durable peer, how it compares."""
    lines = [_cells(each, goals) for each in standings]
    rule = [
        "---" if head in ("Workload", "Measure", "Best peer", "Met") else "--:" for head in lines[0]
    ]
    head, *body = (f"| {' | '.join(line)} |" for line in (lines[0], *(e.values() for e in lines)))
    return "\n".join([head, f"|{'|'.join(rule)}|", *body])


def _cells(standing: Standing, goals: bool) -> dict[str, str]:
    row = standing.row
    cells = {"Workload": row.workload, "Measure": row.label}
    for system, value in standing.medians.items():
        cells[SYSTEMS[system].title] = f"{value:,.{row.decimals}f}"
    if peer := standing.best_peer:
        cells |= {"Best peer": SYSTEMS[peer].title, "Lead": standing.lead_text}
        if goals:
            verdict = [*map(str, row.goals), _MET[standing.goals_met]] if row.goals else [""] * 3
            cells |= zip(("Goal", "Stretch", "Met"), verdict, strict=True)
    return cells
