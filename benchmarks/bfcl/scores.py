"""From the replies in each run's log to the table of the four arms."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.bfcl.answers import is_correct
from benchmarks.bfcl.cases import Case, Json
from benchmarks.bfcl.proxy import CONSTRAINED, UNCONSTRAINED
from toolrail.v1.event_pb2 import ModelReplied

Runs = Sequence[tuple[Case, Sequence[ModelReplied]]]
_Z = 1.96


@dataclass(frozen=True)
class Score:
    correct: bool
    valid_at_first: bool
    steps: int


def score(case: Case, replies: Sequence[ModelReplied]) -> Score:
    """A run is correct if the calls that ran are, and its last calls include no refused one.

    A call that ran in an earlier step, and is written again beside a correction, counts once.
    """
    ran: list[tuple[str, Json]] = []
    for reply in replies:
        accepted = [call for call in reply.calls if not call.HasField("refusal")]
        calls = [(call.name, json.loads(call.arguments)) for call in accepted]
        ran += [call for call in calls if call not in ran]
    last = [reply for reply in replies if reply.calls][-1:]
    return Score(
        correct=all(map(_is_valid, last)) and is_correct(case, ran),
        valid_at_first=any(map(_is_valid, replies[:1])),
        steps=len(replies),
    )


def interval(hits: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion."""
    middle = (hits + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0, middle - reach), min(1, middle + reach)


def render(runs: dict[str, Runs]) -> str:
    """`runs` has the same cases for each arm. Without self-correction, a run is its first step."""
    scores = {
        (constraints, correction): [score(case, replies[:steps]) for case, replies in runs[arm]]
        for constraints, arm in [("on", CONSTRAINED), ("off", UNCONSTRAINED)]
        for correction, steps in [("on", None), ("off", 1)]
    }
    lines = [
        "| Constraints | Self-correction | Accuracy | Valid at first try | Mean steps |",
        "|---|---|--:|--:|--:|",
    ]
    for switches, each in scores.items():
        correct = _share([one.correct for one in each])
        valid = _share([one.valid_at_first for one in each])
        steps = sum(one.steps for one in each) / len(each)
        lines.append(f"| {' | '.join(switches)} | {correct} | {valid} | {steps:.2f} |")
    lines += ["", f"{len(runs[CONSTRAINED])} cases. In brackets: Wilson's 95% interval."]
    for change, before, after in [
        ("Constraints, without self-correction", ("off", "off"), ("on", "off")),
        ("Self-correction, with constraints", ("on", "off"), ("on", "on")),
        ("Self-correction, without constraints", ("off", "off"), ("off", "on")),
    ]:
        moves = [b.correct - a.correct for a, b in zip(scores[before], scores[after], strict=True)]
        lines.append(f"{change}: {moves.count(1)} cases won, {moves.count(-1)} lost.")
    return "\n".join(lines)


def _is_valid(reply: ModelReplied) -> bool:
    return bool(reply.calls) and not any(call.HasField("refusal") for call in reply.calls)


def _share(outcomes: list[bool]) -> str:
    low, high = interval(sum(outcomes), len(outcomes))
    return f"{sum(outcomes) / len(outcomes):.0%} ({low * 100:.0f} to {high * 100:.0f})"
