"""The script of a what-if: a recording's inputs and results, and those of its replies that hold."""

from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import what_if_pb2 as api
from toolrail_coordinator.core import asides
from toolrail_coordinator.core.replies import CUT_OFF, Reply, WrittenCall
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.trials.comparison import Comparison
from toolrail_coordinator.core.trials.likeness import Likeness
from toolrail_coordinator.core.trials.recorded_results import RecordedResults
from toolrail_coordinator.core.trials.recording import RecordedRun, Recording
from toolrail_coordinator.core.trials.script import CutShortError, Script


class WhatIf(Script):
    def __init__(
        self, recording: Recording, likeness: Likeness, request: api.ReplayWhatIfRequest
    ) -> None:
        self.starts = [run.started for run in recording.runs]
        self.comparison = Comparison(recording, likeness)
        self._recording = recording
        self._results = RecordedResults(recording.session, likeness)
        self._asking = request.asking or _usual_asking(request.variation)
        self._stops_early = request.stop_early
        self._has_asked = False

    def result_for(self, session: Session, call: Call) -> list[pb.Event]:
        if not (recorded := self._results.take(session, call)):
            return []
        ended = pb.Event(call_ended=recorded.result)
        ended.call_ended.call = call.number
        if not recorded.cancelled:
            return [ended]
        cancel = pb.CancelRequested(run_id=session.run.id, call=call.number)
        return [pb.Event(cancel_requested=cancel), ended]  # the guards do not count it a failure

    def before_request(self, session: Session) -> list[pb.Event]:
        recorded, replies = self._run(session), len(session.run.replies)
        if self._stops_early and self.comparison.has_just_diverged(session):
            raise CutShortError("It stopped at the first divergence.")
        events = []
        if not replies and (joined := _queued(recorded.inputs.pop(0, []))):
            events += [*joined, pb.Event(input_delivered=pb.InputDelivered())]
        events += [pb.Event(note_added=note) for note in recorded.notes.pop(replies, [])]
        if replies >= len(recorded.steps) and not recorded.is_whole:  # nothing to compare with
            events.append(pb.Event(cancel_requested=pb.CancelRequested(run_id=session.run.id)))
        return events

    def during_request(self, session: Session) -> list[pb.Event]:
        return _queued(self._run(session).inputs.pop(len(session.run.replies) + 1, []))

    def stand_in(self, session: Session, body: bytes, reply: Reply) -> bool:
        if self._asking == api.ASKING_ALWAYS:
            return False
        if not (request := session.run.request):
            return not self._has_asked and self._stand_in_aside(session, body, reply)
        steps, at = self._run(session).steps, len(session.run.replies)
        step = steps[at] if at < len(steps) else None
        if step and (
            self._asking == api.ASKING_NEVER or step.digest == request.model_requested.digest
        ):
            _write_again(step.reply, reply)
            return True
        if self._asking == api.ASKING_NEVER:
            raise CutShortError("The run would go on, and no reply is recorded for that.")
        self._has_asked = True
        return False

    def _stand_in_aside(self, session: Session, body: bytes, reply: Reply) -> bool:
        """Another summary would change every later request, for no reason that is on trial."""
        summaries, checks = self._recording.summaries, self._recording.checks
        if asides.is_for_summary(body) and summaries:
            reply.usage.CopyFrom(summaries[0].usage)
            reply.text.add(asides.summary_in(summaries.pop(0).text, session.reader))
        elif not asides.is_for_summary(body) and checks:
            reply.text.add(checks.pop(0).objection or "SUPPORTED")
        else:
            return self._asking == api.ASKING_NEVER
        return True

    def _run(self, session: Session) -> RecordedRun:
        return self._recording.runs[len(session.runs) - 1]


def _usual_asking(variation: api.Variation) -> api.Asking.ValueType:
    """With no change named, what is on trial is the deployment, whose weights may have changed."""
    is_named = variation.HasField("app") or variation.HasField("instructions") or variation.schemas
    return api.ASKING_CHANGED if is_named and not variation.model else api.ASKING_ALWAYS


def _queued(inputs: list[pb.RunStarted]) -> list[pb.Event]:
    return [pb.Event(input_queued=pb.InputQueued(input=each)) for each in inputs]


def _write_again(recorded: pb.ModelReplied, reply: Reply) -> None:
    """As the model wrote it, so that today's schemas and rules judge it afresh."""
    reply.text.add(recorded.text)
    reply.usage.CopyFrom(recorded.usage)
    reply.finish_reason = recorded.finish_reason if recorded.finish_reason in CUT_OFF else "stop"
    for call in recorded.calls:
        is_markup = any(repair.startswith("read the call from") for repair in call.repairs)
        is_kept = is_markup and not call.HasField("refusal")
        arguments = call.arguments if is_kept else call.raw_arguments or call.arguments
        is_cut_off = call.refusal.error == "truncated"
        reply.calls.append(WrittenCall(call.id, call.name, [arguments], is_cut_off=is_cut_off))
