"""An excerpt of a log, arranged for reading: input, steps with their calls, and remarks."""

from dataclasses import dataclass, field
from typing import ClassVar

from toolrail.telling import remark_on
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.coordinator_pb2 import CallView, GetExcerptResponse
from toolrail.views import duration, label
from toolrail_gateway.console.bars import Bar, Span, SpanKind, lay_out


@dataclass
class Input:
    shape: ClassVar = "input"
    event: int
    started: pb.RunStarted


@dataclass
class Remark:
    shape: ClassVar = "remark"
    event: int
    text: str
    session: str = ""
    """One that it speaks of."""
    traceparent: str = ""


@dataclass
class End:
    shape: ClassVar = "end"
    event: int
    ended: pb.RunEnded


@dataclass
class Row:
    """A call."""

    made: pb.Call
    spans: list[Span] = field(default_factory=list)
    """The last has no end while something is under way."""
    result: pb.CallEnded | None = None
    last_event: int = 0
    attempts: int = 0
    child: str = ""
    pending: list[CallView] = field(default_factory=list)
    """It, if it waits for a person, or those of its sub-agent that do."""
    decision: pb.ApprovalDecided | None = None

    @property
    def state(self) -> str:
        if self.result:
            return "failed" if self.result.failure.error else "completed"
        return "waiting" if self.pending else "running"

    def begin(self, kind: SpanKind, at: float) -> None:
        self.rest(at)
        self.spans.append(Span(kind, at))

    def rest(self, at: float) -> None:
        if self.spans and self.spans[-1].end is None:
            self.spans[-1].end = at


@dataclass
class Step:
    shape: ClassVar = "step"
    event: int
    number: int
    requested: float | None
    replied: float
    reply: pb.ModelReplied
    rows: list[Row]

    @property
    def last_event(self) -> int:
        return max([self.event, *(row.last_event for row in self.rows)])

    def chart(self, now: float) -> tuple[list[list[Bar]], float]:
        """Each row's bars, and the seconds that they cover."""
        return lay_out([row.spans for row in self.rows], self.replied, now)


Entry = Input | Remark | End | Step


class Timeline:
    def __init__(self, excerpt: GetExcerptResponse) -> None:
        self.entries: list[Entry] = []
        self.steps = excerpt.steps_before
        self.request: pb.Event | None = None
        """The request that the model has yet to answer."""
        self.run = excerpt.run_start.run_started
        self._session_id = excerpt.session.id
        self._rows: dict[int, Row] = {}
        self._earliest = 0.0
        for event in excerpt.events:
            self._add(event, _seconds(event))

    @property
    def has_calls(self) -> bool:
        return bool(self._rows)

    def _add(self, event: pb.Event, at: float) -> None:
        kind = event.WhichOneof("kind") or ""
        match kind:
            case "run_started":
                self.run = event.run_started
                self.entries.append(Input(event.number, event.run_started))
            case "input_queued":
                self.entries.append(Input(event.number, event.input_queued.input))
            case "model_requested":
                self.request = event
            case "model_failed":
                self.request = None
                text = f"The request gave no reply. {event.model_failed.message}"
                self.entries.append(Remark(event.number, text))
            case "model_replied":
                self._add_step(event, at)
            case "answer_submitted":
                self._add_validation(event.answer_submitted.validation)
            case "child_reported":
                self._add_report(event.child_reported, at)
            case "run_ended":
                self.request = None
                self.entries.append(End(event.number, event.run_ended))
            case _:
                row = self._rows.get(getattr(getattr(event, kind, None), "call", 0))
                if not (row and self._add_to_row(row, event, at)) and (said := remark_on(event)):
                    fork = event.forked
                    remark = Remark(event.number, said, fork.session_id, fork.traceparent)
                    self.entries.append(remark)

    def _add_step(self, event: pb.Event, at: float) -> None:
        requested = _seconds(self.request) if self.request else None
        rows = [Row(made) for made in event.model_replied.calls]
        self._rows |= {row.made.number: row for row in rows}
        self.steps, self.request, self._earliest = self.steps + 1, None, requested or at
        self.entries.append(
            Step(event.number, self.steps, requested, at, event.model_replied, rows)
        )

    def _add_validation(self, made: pb.Call) -> None:
        for step in [each for each in self.entries if isinstance(each, Step)][-1:]:
            step.rows.append(self._rows.setdefault(made.number, Row(made)))

    def _add_report(self, report: pb.ChildReported, at: float) -> None:
        for row in self._rows.values():
            if row.child == report.session_id and not row.result:
                row.pending = [_pending(e.session_id, e.call, e.request) for e in report.pending]
                row.begin("person" if row.pending else "running", at)

    def _add_to_row(self, row: Row, event: pb.Event, at: float) -> bool:
        """Whether the row tells all that there is to tell of the event."""
        row.last_event = row.last_event if row.result else event.number
        match event.WhichOneof("kind"):
            case "attempt_sent":
                row.attempts, row.child = row.attempts + 1, event.attempt_sent.child
                row.begin("running", at)
            case "check_passed":
                self._end_attempt(row, "check", event.check_passed.outcome, at)
                row.attempts = 0
            case "attempt_failed":
                self._end_attempt(row, "failed", event.attempt_failed.outcome, at)
            case "call_given_up":
                self._end_attempt(row, "failed", event.call_given_up.outcome, at)
            case "call_ended":
                row.result, row.pending = event.call_ended, []
                failed = row.result.failure.error
                self._end_attempt(row, "failed" if failed else "ran", row.result.outcome, at)
            case "approval_requested":
                row.pending = [_pending(self._session_id, row.made, event.approval_requested)]
                row.begin("person", at)
            case "approval_decided":
                row.pending, row.decision = [], event.approval_decided
                row.rest(at)
            case _:
                return False
        return True

    def _end_attempt(self, row: Row, kind: SpanKind, outcome: pb.Outcome, at: float) -> None:
        if not (row.spans and row.spans[-1].end is None and row.spans[-1].kind == "running"):
            row.rest(at)
            return
        sent, ending = row.spans.pop().start, label(outcome, "ending")
        if (took := duration(outcome)) is None:
            never_ran = outcome.ending in (pb.ENDING_NOT_STARTED, pb.ENDING_UNAVAILABLE)
            row.spans.append(Span("queued" if never_ran else kind, sent, at, ending))
            return
        # A worker's clock may be off, so its times are moved to fit between ours. A read that
        # started early did so before its attempt was logged, but after the step's request.
        start = max(self._earliest, min(outcome.start_time.ToNanoseconds() / 1e9, at - took))
        if start > sent:
            row.spans.append(Span("queued", sent, start))
        row.spans.append(Span(kind, start, start + took, ending))


def _pending(session_id: str, call: pb.Call, request: pb.ApprovalRequested) -> CallView:
    return CallView(
        session_id=session_id, call=call, pending=request.reason, approval_request=request
    )


def _seconds(event: pb.Event) -> float:
    return event.time.ToNanoseconds() / 1e9
