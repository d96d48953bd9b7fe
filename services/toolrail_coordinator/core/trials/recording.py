"""A session's log, laid out by run and step so that it can be played again."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.state import DamagedLogError, Session


@dataclass(frozen=True, slots=True)
class RecordedStep:
    place: int
    """In the session, from 1."""
    reply: pb.ModelReplied
    digest: bytes
    """Of the request that it answered. A transcript's steps have none."""


@dataclass(slots=True)
class RecordedRun:
    started: pb.RunStarted
    steps_before: int
    steps: list[RecordedStep] = field(default_factory=list)
    inputs: defaultdict[int, list[pb.RunStarted]] = field(default_factory=lambda: defaultdict(list))
    """What joined it, by how many replies came before the model saw that."""
    notes: defaultdict[int, list[pb.NoteAdded]] = field(default_factory=lambda: defaultdict(list))
    """Likewise."""
    is_whole: bool = False
    """Whether it ended by the agent's own course, and not by a cancel, an outage or the clock."""


class Recording:
    def __init__(self, session_id: str, events: Iterable[pb.Event], head: int) -> None:
        self.session = Session(session_id)
        self.runs: list[RecordedRun] = []
        self.summaries: list[pb.HistorySummarised] = []
        self.checks: list[pb.AnswerChecked] = []
        self._steps = 0
        for event in events:
            if self.session.runs or event.HasField("run_started"):
                self._note(event)
            self.session.apply_stored(event)
        if self.session.head < head:
            raise DamagedLogError(f"Event {self.session.head + 1} is missing.")

    def _note(self, event: pb.Event) -> None:
        """Called before the event is applied."""
        if event.HasField("run_started"):
            self.runs.append(RecordedRun(event.run_started, self._steps))
            return
        recorded, run = self.runs[-1], self.session.run
        is_out_of_time = bool(run.guard and run.guard.guard == "max_seconds")
        match event.WhichOneof("kind"):
            case "model_replied":
                self._steps += 1
                digest = run.request.model_requested.digest if run.request else b""
                if not is_out_of_time:
                    recorded.steps.append(RecordedStep(self._steps, event.model_replied, digest))
            case "input_delivered":
                recorded.inputs[len(run.replies)] += [each.input for each in run.queued]
            case "note_added":
                recorded.notes[len(run.replies)].append(event.note_added)
            case "history_summarised":
                self.summaries.append(event.history_summarised)
            case "answer_checked":
                self.checks.append(event.answer_checked)
            case "run_ended":
                status = event.run_ended.status
                has_last_reply = run.guard and run.recent and not is_out_of_time
                is_guarded = status == pb.RUN_STATUS_STOPPED and has_last_reply
                recorded.is_whole = status == pb.RUN_STATUS_COMPLETED or bool(is_guarded)
