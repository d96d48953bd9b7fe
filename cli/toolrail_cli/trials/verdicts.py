"""What became of each session or case, and what they add up to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from toolrail.v1 import what_if_pb2 as api

Outcome = Literal["passed", "failed", "error", "skipped"]


@dataclass
class Verdict:
    name: str
    """A session's id, or a case's name."""
    outcome: Outcome
    reasons: list[str] = field(default_factory=list)
    affected_steps: list[int] = field(default_factory=list)
    diff: str = ""
    chose_right_tools: bool | None = None
    """Only a case knows."""
    calls: int = 0
    refused_calls: int = 0
    replies_asked: int = 0
    replies_kept: int = 0
    tokens: int = 0

    @property
    def has_passed(self) -> bool:
        return self.outcome == "passed"

    def document(self) -> dict[str, Any]:
        return asdict(self)


def of_what_if(session_id: str, found: api.ReplayWhatIfResponse) -> Verdict:
    reasons = {each.step: f"Its call of {each.name}: {each.reason}" for each in found.misfits}
    if found.HasField("divergence"):
        first = found.divergence
        reasons[first.step] = f"{first.summary} {reasons.get(first.step, '')}".rstrip()
    verdict = _verdict(
        session_id,
        [f"Step {step}: {reason}" for step, reason in sorted(reasons.items())],
        found.trial,
        (each.tried for each in found.steps),
    )
    verdict.affected_steps, verdict.diff = sorted(reasons), found.divergence.diff
    return verdict


def of_case(name: str, found: api.TryCaseResponse) -> Verdict:
    if found.trial.failure:
        return _verdict(name, [], found.trial, found.steps)
    verdict = _verdict(name, list(found.faults), found.trial, found.steps)
    verdict.chose_right_tools = found.chose_right_tools
    return verdict


def exit_status(verdicts: Sequence[Verdict], *, missed: bool) -> int:
    """A gate must not open because nothing was tried."""
    outcomes = {each.outcome for each in verdicts}
    return 2 if "error" in outcomes or outcomes <= {"skipped"} else int(missed)


@dataclass(frozen=True)
class Figures:
    """The shares are percentages, and None where there is nothing to count."""

    outcomes: dict[str, int]
    pass_rate: float | None
    selection_accuracy: float | None
    argument_validity: float | None
    replies_asked: int
    replies_kept: int
    tokens: int

    @classmethod
    def of(cls, verdicts: Sequence[Verdict]) -> Self:
        outcomes = Counter[str](each.outcome for each in verdicts)
        chose = [e.chose_right_tools for e in verdicts if e.chose_right_tools is not None]
        calls = sum(each.calls for each in verdicts)
        return cls(
            outcomes={each: outcomes[each] for each in ("passed", "failed", "error", "skipped")},
            pass_rate=_percent(outcomes["passed"], outcomes["passed"] + outcomes["failed"]),
            selection_accuracy=_percent(sum(chose), len(chose)),
            argument_validity=_percent(calls - sum(e.refused_calls for e in verdicts), calls),
            replies_asked=sum(each.replies_asked for each in verdicts),
            replies_kept=sum(each.replies_kept for each in verdicts),
            tokens=sum(each.tokens for each in verdicts),
        )

    def missed(self, min_pass: float, min_accuracy: float, min_validity: float) -> list[str]:
        """The flags of the thresholds that are not met. An unknown share meets none but 0."""
        thresholds = [
            ("--min-pass", self.pass_rate, min_pass),
            ("--min-accuracy", self.selection_accuracy, min_accuracy),
            ("--min-validity", self.argument_validity, min_validity),
        ]
        return [f"{flag} {least:g}" for flag, share, least in thresholds if (share or 0) < least]

    def document(self) -> dict[str, Any]:
        return asdict(self)


def _verdict(
    name: str, reasons: list[str], trial: api.Trial, steps: Iterable[api.StepSketch]
) -> Verdict:
    calls = [call for step in steps for call in step.calls]
    return Verdict(
        name,
        "error" if trial.failure else "failed" if reasons else "passed",
        [*reasons, trial.failure] if trial.failure else reasons,
        calls=len(calls),
        refused_calls=sum(bool(call.refusal) for call in calls),
        replies_asked=trial.replies_asked,
        replies_kept=trial.replies_kept,
        tokens=trial.usage.prompt_tokens + trial.usage.completion_tokens,
    )


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None
