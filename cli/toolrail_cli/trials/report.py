"""Printing a what-if, and an evaluation."""

from collections.abc import Sequence

from toolrail.v1 import what_if_pb2 as api
from toolrail_cli.listing import print_table
from toolrail_cli.terminal import brief, inert, out
from toolrail_cli.trials.verdicts import Figures, Verdict

_STYLES = {"-": "red", "+": "green"}
_MOST_DETAILED = 10


def print_what_if(verdict: Verdict, found: api.ReplayWhatIfResponse) -> None:
    if verdict.has_passed:
        out.print(f"The what-if is the same in all {len(found.steps)} step(s).", style="green")
    _print_details(verdict, indent="")
    later = [each for each in found.steps if each.differs][1:]
    for step in later:
        out.print(f"Then, in run {step.run}: {_doing(step)}")
    if found.trial.cut_short:
        out.print(f"The comparison ended early. {inert(found.trial.cut_short)}")
    reads = f" {found.trial.live_reads} read(s) ran live." if found.trial.live_reads else ""
    out.print(_replies(Figures.of([verdict])) + reads, style="dim")


def print_evaluation(verdicts: Sequence[Verdict], figures: Figures, missed: Sequence[str]) -> None:
    """Only what did not pass is named."""
    if others := [each for each in verdicts if not each.has_passed]:
        rows = (
            [each.name, each.outcome, ",".join(map(str, each.affected_steps)), each.reasons[0]]
            for each in others
        )
        print_table(["SESSION OR CASE", "OUTCOME", "STEPS", "WHY"], rows)
    detailed = {(*each.reasons, each.diff): each for each in reversed(others)}
    for each in list(reversed(detailed.values()))[:_MOST_DETAILED]:
        out.print(f"\n{brief(each.name)}", style="bold")
        _print_details(each, indent="  ")
    if len(detailed) > _MOST_DETAILED:
        out.print("\n--json has the details of the others.", style="dim")

    counts = ", ".join(f"{count} {name}" for name, count in figures.outcomes.items() if count)
    out.print("\n" * bool(others) + f"{counts or 'There was nothing to try'}.", style="bold")
    out.print(
        f"Pass rate {_share(figures.pass_rate)}. "
        f"Tool selection {_share(figures.selection_accuracy)}. "
        f"Valid calls {_share(figures.argument_validity)}."
    )
    out.print(_replies(figures), style="dim")
    if missed and verdicts:
        out.print(f"Missed: {', '.join(missed)}.", style="red")


def _print_details(verdict: Verdict, indent: str) -> None:
    for reason in verdict.reasons:
        out.print(f"{indent}{brief(reason, 400)}")
    if verdict.diff:
        out.print(f"{indent}- recorded, + tried", style="dim")
    for line in verdict.diff.split("\n") if verdict.diff else ():
        out.print(f"{indent}{inert(line)}", style=_STYLES.get(line[:1]))


def _doing(step: api.ComparedStep) -> str:
    if not step.HasField("tried"):
        return f"step {step.step} would not happen."
    calls = ", ".join(f"{call.name}({call.arguments})" for call in step.tried.calls)
    return brief(f"it would call {calls}" if calls else f"it would answer: {step.tried.text}", 200)


def _replies(figures: Figures) -> str:
    return (
        f"The model was asked for {figures.replies_asked} reply(s) ({figures.tokens:,} tokens), "
        f"and {figures.replies_kept} recorded one(s) were kept."
    )


def _share(percent: float | None) -> str:
    return "unknown" if percent is None else f"{int(percent * 10) / 10:g}%"
