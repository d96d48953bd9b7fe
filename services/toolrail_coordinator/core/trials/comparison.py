"""Where a what-if differs from its recording.

Two steps are the same if they make the same calls, with any writes in the same order, or give the
same answer. Text beside calls does not count.
"""

import difflib
import json
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import what_if_pb2 as api
from toolrail.v1.catalog_pb2 import BUILT_IN_SUB_AGENT, BUILT_IN_UNSPECIFIED
from toolrail_coordinator.core.decoding.values import fraction, write
from toolrail_coordinator.core.references import arguments_of
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.sameness import essence
from toolrail_coordinator.core.schemas import compile_schema
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.trials.likeness import Likeness, Meaning
from toolrail_coordinator.core.trials.recording import Recording
from toolrail_coordinator.core.trials.sketches import calls_of, clipped, sketch

_CONTEXT_LINES = 8
_MOST_LINES = 2000
_DIFF_CHARACTERS = 20_000


@dataclass(frozen=True, slots=True)
class _Gist:
    reads: list[Meaning]
    writes: list[Meaning]
    answer: str

    @property
    def calls(self) -> list[Meaning]:
        return self.reads + self.writes


class Comparison:
    def __init__(self, recording: Recording, likeness: Likeness) -> None:
        self._recording, self._recorded, self._likeness = recording, recording.session, likeness

    def has_just_diverged(self, tried: Session) -> bool:
        """Whether the latest step differs."""
        place = len(tried.runs) - (1 if tried.run.replies else 2)
        if place < 0 or not (replies := tried.runs[place].replies):
            return False
        steps = self._recording.runs[place].steps[len(replies) - 1 :]
        return self._differ(steps[0].reply if steps else None, tried, replies[-1])

    def report(self, tried: Session, live: Container[Call]) -> api.ReplayWhatIfResponse:
        report = api.ReplayWhatIfResponse(misfits=self._misfits())
        for number, (run, tried_run) in enumerate(
            zip(self._recording.runs, tried.runs, strict=False), 1
        ):
            is_over = tried_run.has_ended and tried_run.status != pb.RUN_STATUS_FAILED
            steps = run.steps if is_over else run.steps[: len(tried_run.replies)]
            for at, (step, new) in enumerate(zip_longest(steps, tried_run.replies)):
                old = step.reply if step else None
                is_last = at == len(tried_run.replies) - 1
                stop = _new_stop(self._recorded.runs[number - 1], tried_run) if is_last else ""
                compared = report.steps.add(
                    run=number,
                    step=step.place if step else 0,
                    input=None if at else clipped(run.started.input),
                    recorded=old and sketch(self._recorded, old),
                    tried=new and sketch(tried, new, live),
                    differs=bool(stop) or self._differ(old, tried, new),
                )
                if compared.differs and not report.HasField("divergence"):
                    divergence = report.divergence
                    divergence.run, divergence.step = number, run.steps_before + at + 1
                    summary, divergence.diff = self._explain(old, tried, new)
                    divergence.summary = stop or summary
            if not (tried_run.has_ended or report.HasField("divergence")) and run.is_whole:
                self._note_going_on(report, tried, number)
        return report

    def _note_going_on(self, report: api.ReplayWhatIfResponse, tried: Session, number: int) -> None:
        """The same steps may no longer end the run, as when the answer's schema has changed."""
        run, recent = self._recording.runs[number - 1], tried.run.recent
        if len(tried.run.replies) == len(run.steps) and tried.run.request:
            correction = recent[-1].correction if recent else None
            report.divergence.run = number
            report.divergence.step = run.steps_before + len(run.steps)
            report.divergence.summary = "The run would not end here."
            report.divergence.diff = f"+ {clipped(correction.text)}" if correction else ""

    def _differ(
        self, old: pb.ModelReplied | None, tried: Session, new: pb.ModelReplied | None
    ) -> bool:
        return not (old and new) or self._gist(self._recorded, old) != self._gist(tried, new)

    def _gist(self, session: Session, reply: pb.ModelReplied) -> _Gist:
        likeness = self._likeness
        gist = _Gist([], [], "" if reply.calls else likeness.words(reply.text))
        for call in calls_of(session, reply):
            calls = gist.reads if likeness.is_read(call) else gist.writes
            calls.append(likeness.meaning(session, call))
        gist.reads.sort()
        return gist

    def _explain(
        self, old: pb.ModelReplied | None, tried: Session, new: pb.ModelReplied | None
    ) -> tuple[str, str]:
        before = self._gist(self._recorded, old) if old else None
        after = self._gist(tried, new) if new else None
        diff = _diff(self._lines(self._recorded, old), self._lines(tried, new))
        return _summary(before, after), diff

    def _lines(self, session: Session, reply: pb.ModelReplied | None) -> list[str]:
        if reply is None or not reply.calls:
            return reply.text.strip().splitlines() if reply else []
        lines = []
        for call in calls_of(session, reply):
            meaning = self._likeness.meaning(session, call)
            lines += [f"{meaning.name}(", *_members(meaning.arguments), ")"]
            if meaning.is_refused:
                lines.append(f"refused: {call.made.refusal.message}")
        return lines

    def _misfits(self) -> Iterator[api.Misfit]:
        for step in (each for run in self._recording.runs for each in run.steps):
            for call in calls_of(self._recorded, step.reply):
                if reason := self._misfit(call):
                    name, reason = clipped(call.made.name), clipped(reason)
                    yield api.Misfit(step=step.place, call=call.number, name=name, reason=reason)

    def _misfit(self, call: Call) -> str:
        is_the_agents = call.tool.built_in in (BUILT_IN_UNSPECIFIED, BUILT_IN_SUB_AGENT)
        if call.made.HasField("refusal") or not is_the_agents:
            return ""
        if not (tool := self._likeness.tools.get(call.made.name)):
            return "The agent has no such tool."
        if tool.parameters == call.tool.parameters:
            return ""
        arguments = json.loads(arguments_of(self._recorded, call), parse_float=fraction)
        if faults := compile_schema(tool.parameters).fit(arguments).faults:
            return faults
        today = essence(tool, arguments_of(self._recorded, call, hashed=True))
        is_same = today == self._likeness.meaning(self._recorded, call).arguments
        return "" if is_same else "A default that it relies on has changed."


def _new_stop(recorded: Run, tried: Run) -> str:
    """The reply after a guard has no tools, and ends the run as `stopped` whatever it says."""
    is_new = tried.guard and tried.status == pb.RUN_STATUS_STOPPED and not recorded.guard
    return f"The run would be stopped. {tried.reason}" if is_new else ""


def _summary(before: _Gist | None, after: _Gist | None) -> str:
    if not (before and after):
        return "The run would have ended before this step." if before else "The run would go on."
    if not (before.calls or after.calls):
        return "The answer would differ."
    if sorted(each.name for each in before.calls) != sorted(each.name for each in after.calls):
        return f"It would {_doing(after)}, and not {_doing(before)}."
    if not (changed := [each for each in after.calls if each not in before.calls]):
        return "It would make the same calls in another order or number."
    if refused := [each for each in changed if each.is_refused]:
        return f"Its call of {_names(refused)} would be refused."
    return f"It would call {_names(changed)} with other arguments."


def _doing(gist: _Gist) -> str:
    return f"call {_names(gist.calls)}" if gist.calls else "answer"


def _names(calls: list[Meaning]) -> str:
    return clipped(", ".join(each.name for each in calls), 200)


def _members(arguments: str) -> list[str]:
    """One line to a parameter."""
    try:
        members = json.loads(arguments, parse_float=fraction).items()
        return [f"  {name} = {write(value)}" for name, value in sorted(members)]
    except (ValueError, AttributeError, RecursionError):
        return [f"  {line}" for line in arguments.splitlines()]


def _diff(before: list[str], after: list[str]) -> str:
    """It starts near the first difference, however long the two are."""
    pairs = enumerate(zip_longest(before, after))
    start = max(next((at for at, (old, new) in pairs if old != new), 0) - _CONTEXT_LINES, 0)
    old, new = (lines[start : start + _MOST_LINES] for lines in (before, after))
    lines = islice(difflib.unified_diff(old, new, n=_CONTEXT_LINES), 3, None)  # less its headers
    shown = ["  …" if line[0] == "@" else f"{line[0]} {clipped(line[1:], 1000)}" for line in lines]
    return clipped("\n".join(["  …"] * bool(start) + shown), _DIFF_CHARACTERS)
