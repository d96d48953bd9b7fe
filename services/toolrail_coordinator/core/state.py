"""A session's state, as the fold of its events.

The rules:

- `Session.apply` is the only thing that changes state, and it decides nothing. Whatever took
  judgement (a refusal, a retry, words for the model) is in the event, so old logs keep replaying.
- A step is open from its reply until its last call has a result. Results and memory writes then
  take effect in the model's order, whatever order they came in.
- A call has at most one open attempt, and an attempt at most one grant.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_READ_RESULT, EFFECT_WRITE, Agent, Tool
from toolrail.v1.file_pb2 import FileInfo
from toolrail_coordinator.core.messages import Replied, Result, Said, said_with
from toolrail_coordinator.core.prompt import Measured, Prompt
from toolrail_coordinator.core.runs import (
    OUTCOME_UNKNOWN,
    Attempt,
    Call,
    Run,
    Step,
    is_firm,
    seconds,
)


class DamagedLogError(Exception):
    """The stored events are not ones that a coordinator could have written."""


@dataclass(slots=True)
class Session:
    id: str
    head: int = 0
    """The number of the last event."""
    last: pb.Event = field(default_factory=pb.Event)
    size: int = 0
    """Of all its events, in bytes."""
    runs: list[Run] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    pinned: pb.AgentPinned | None = None
    grammar_failed: bool = False
    tools: dict[str, Tool] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)
    """The tools that came into view during a run, oldest first."""
    reader: str = ""
    """The name of `read_result`, once the model has it."""
    result_tokens: int = 0
    prompt: Prompt = field(default_factory=Prompt)
    unknown_writes: list[Call] = field(default_factory=list)
    unknown_elsewhere: set[bytes] = field(default_factory=set)
    """The identities of such writes in its parent, its children or what it was forked from."""
    children: dict[str, Call] = field(default_factory=dict)
    files: dict[str, FileInfo] = field(default_factory=dict)
    """By id, those in its results and from its parent. Its calls can reach no others."""
    untold: list[Call] = field(default_factory=list)
    """Resolved calls that the model has yet to hear of."""
    last_asked: int = 0
    """The number of the last event that asked a person."""
    copied_runs: int = 0
    """How many of its runs had ended in the session that it was forked from."""
    milestones: list[tuple[int, int]] = field(default_factory=list)
    """For each event at which a run came to rest or had feedback: its number, the run's place."""
    _memory: Mapping[str, str] = field(default_factory=dict)
    """As of the last closed step. It is replaced, never changed."""

    @property
    def run(self) -> Run:
        return self.runs[-1]

    @property
    def user(self) -> str:
        return self.runs[0].started.user

    @property
    def parent_id(self) -> str:
        return self.runs[0].started.parent.session_id

    @property
    def agent(self) -> Agent:
        assert self.pinned, "an agent is pinned before the first request"
        return self.pinned.agent

    def find_call(self, number: int) -> Call | None:
        return self.calls[number - 1] if 0 < number <= len(self.calls) else None

    def place_of_run(self, call: Call) -> int:
        """Where in `runs` the call's run is."""
        return bisect_left(self.runs, call.number, key=lambda run: run.calls_before) - 1

    def memory(self, before: Call | None = None) -> Mapping[str, str]:
        """Working memory now, or as a call of the open step sees it."""
        writes = self.run.memory_writes
        if not (numbers := [each for each in writes if not before or each < before.number]):
            return self._memory
        merged = dict(self._memory)
        for number in sorted(numbers):
            merged.update(writes[number])
        return {key: value for key, value in merged.items() if value}

    def apply(self, event: pb.Event) -> None:
        self.head, self.last = event.number, event
        self.size += event.ByteSize()
        if (kind := event.WhichOneof("kind") or "") not in _APPLIERS:
            raise LookupError("it is of no known kind")
        _APPLIERS[kind](self, getattr(event, kind), event)

    def apply_stored(self, event: pb.Event) -> None:
        """`apply`, for an event that has been outside this process."""
        if event.number != self.head + 1:
            raise DamagedLogError(f"Event {self.head + 1} is missing.")
        if not self.runs and not event.HasField("run_started"):
            raise DamagedLogError(f"Event {event.number} does not fit: no run has started.")
        try:
            self.apply(event)
        except (LookupError, ValueError) as error:
            raise DamagedLogError(f"Event {event.number} does not fit: {error}.") from error

    def apply_all(self, stored: Iterable[pb.Event]) -> None:
        for event in stored:
            self.apply_stored(event)

    # Runs and their input.

    def _on_run_started(self, started: pb.RunStarted, event: pb.Event) -> None:
        self.runs.append(Run(started, event.time, len(self.calls), self.pinned))
        self.unknown_elsewhere.update(started.parent.unknown_writes)
        self.files.update({each.id: each for each in started.parent.files})
        if started.parent.HasField("restored"):
            self.run.restored = started.parent.restored
        self._take_input(started)

    def _on_agent_pinned(self, pinned: pb.AgentPinned, _: pb.Event) -> None:
        self.grammar_failed = False
        self._pin(pinned)

    def _on_tools_added(self, added: pb.AgentPinned, _: pb.Event) -> None:
        pinned = pb.AgentPinned()
        pinned.CopyFrom(self.pinned or pinned)
        pinned.MergeFrom(added)
        self._pin(pinned)
        for tool in added.tools:
            self.found.append(tool.name)
            self.reader = tool.name if tool.built_in == BUILT_IN_READ_RESULT else self.reader

    def _on_input_queued(self, queued: pb.InputQueued, event: pb.Event) -> None:
        self.run.joined.append(queued)
        self.run.queued.append(queued)
        if queued.interrupts:
            self._resume(event)

    def _on_input_delivered(self, delivered: pb.InputDelivered, _: pb.Event) -> None:
        for each in self.run.queued:
            self._take_input(each.input)
        self.run.queued, self.run.recent = [], []
        if delivered.lifts_guard:
            self.run.guard = None

    def _on_note_added(self, note: pb.NoteAdded, _: pb.Event) -> None:
        self.prompt.messages.append(Said(note.text))
        self.untold.clear()

    def _on_guard_fired(self, fired: pb.GuardFired, _: pb.Event) -> None:
        self.run.guard, self.run.recent = fired, []
        self.prompt.messages.append(Said(fired.text))

    def _on_cancel_requested(self, cancel: pb.CancelRequested, event: pb.Event) -> None:
        self._resume(event)
        if cancel.call:
            self._call(cancel.call).cancelled = cancel
            return
        self.run.cancelled = cancel
        for call in self.run.step if is_firm(cancel) else ():  # else each is withdrawn, or spared
            call.cancelled = cancel

    def _on_run_ended(self, ended: pb.RunEnded, event: pb.Event) -> None:
        self.run.status, self.run.reason, self.run.ended = ended.status, ended.reason, event.time
        self.milestones.append((event.number, len(self.runs) - 1))
        if ended.HasField("output"):
            self.run.output = ended.output

    def _on_forked(self, forked: pb.Forked, event: pb.Event) -> None:
        run = self.run
        run.fork, run.began, run.seconds_waited, run.is_under_way = forked, event.time, 0, False
        run.copied_steps, run.usage_elsewhere = len(run.replies), None
        run.count_elsewhere(run.usage)
        self.copied_runs = len(self.runs) - (not run.has_ended)
        self.unknown_elsewhere.update(forked.unknown_writes)

    def _on_imported(self, *_: object) -> None:
        pass

    # The model.

    def _on_model_requested(self, _: pb.ModelRequested, event: pb.Event) -> None:
        self.run.request, self.run.is_under_way = event, True
        self.run.step_began = self.run.step_began or event.time

    def _on_model_failed(self, failed: pb.ModelFailed, _: pb.Event) -> None:
        self.run.model_failures.append(failed)
        self.run.request = None
        self.run.refused_choice |= failed.bad_choice
        self.run.refused_formats += failed.bad_format
        self.run.context_tokens = failed.context_tokens or self.run.context_tokens
        self.grammar_failed |= failed.bad_grammar

    def _on_model_replied(self, reply: pb.ModelReplied, event: pb.Event) -> None:
        run = self.run
        run.replies.append(reply)
        run.count(reply.usage)
        if run.request and not (run.request.model_requested.without_tools and self.tools):
            self.prompt.measured = Measured(len(self.prompt.messages), reply.usage.prompt_tokens)
        run.model_failures.clear()
        run.request, run.step_began = None, (run.step_began or event.time) if reply.calls else None
        if reply.text or not (reply.calls or run.guard):
            run.output = reply.text
        run.step = [Call(made, self.tools.get(made.name) or Tool()) for made in reply.calls]
        for call in run.step:
            if call.made.references:
                call.memory = self._memory
        run.recent.append(Step(reply, run.step))
        run.calls += run.step
        self.calls += run.step
        self.prompt.messages.append(Replied(reply))

    def _on_answer_submitted(self, submitted: pb.AnswerSubmitted, _: pb.Event) -> None:
        call = Call(submitted.validation, (self.pinned or pb.AgentPinned()).output_validator)
        self.run.step, self.run.recent[-1].validation = [call], call
        self.calls.append(call)

    def _on_reply_corrected(self, correction: pb.ReplyCorrected, _: pb.Event) -> None:
        self.run.recent[-1].correction = correction
        self.prompt.messages.append(Said(correction.text))

    def _on_answer_checked(self, checked: pb.AnswerChecked, _: pb.Event) -> None:
        self.run.is_answer_checked, self.run.recent[-1].objection = True, checked.objection
        self.run.count(checked.usage)

    def _on_results_clipped(self, clipped: pb.ResultsClipped, _: pb.Event) -> None:
        self.prompt.clip(clipped.clips)
        self.result_tokens = clipped.result_tokens

    def _on_history_summarised(self, summary: pb.HistorySummarised, _: pb.Event) -> None:
        self.prompt.summarise(summary)
        self.result_tokens = summary.result_tokens
        self.run.count(summary.usage)

    # Calls.

    def _on_attempt_sent(self, sent: pb.AttemptSent, event: pb.Event) -> None:
        call = self._call(sent.call)
        call.attempts.append(Attempt(sent.token, event.time, event.number))
        if sent.child:
            call.child, self.children[sent.child] = sent, call

    def _on_attempt_granted(self, granted: pb.AttemptGranted, _: pb.Event) -> None:
        self._call(granted.call).attempts[-1].grant = granted

    def _on_attempt_failed(self, failed: pb.AttemptFailed, _: pb.Event) -> None:
        self._call(failed.call).attempts[-1].outcome = failed.outcome

    def _on_attempt_discarded(self, *_: object) -> None:
        pass

    def _on_check_passed(self, passed: pb.CheckPassed, _: pb.Event) -> None:
        call = self._call(passed.call)
        call.checks = tuple(each.outcome or passed.outcome for each in call.attempts)
        call.attempts = []

    def _on_checkpoint_saved(self, saved: pb.CheckpointSaved, _: pb.Event) -> None:
        self._call(saved.call).checkpoint = saved.value

    def _on_call_given_up(self, given_up: pb.CallGivenUp, _: pb.Event) -> None:
        call = self._call(given_up.call)
        if attempt := call.open_attempt:
            attempt.outcome = given_up.outcome
        call.given_up = given_up

    def _on_hook_sent(self, sent: pb.HookSent, event: pb.Event) -> None:
        self._call(sent.call).hooks += (Attempt(sent.token, event.time, event.number),)

    def _on_hook_ended(self, ended: pb.HookEnded, event: pb.Event) -> None:
        call = self._call(ended.call)
        if not call.open_attempt:  # it could not even be sent
            call.hooks += (Attempt(b"", event.time, event.number),)
        call.hooks[-1].outcome = ended.outcome

    def _on_call_ended(self, result: pb.CallEnded, _: pb.Event) -> None:
        call, run = self._call(result.call), self.run
        call.result = result
        if attempt := call.open_attempt:
            attempt.outcome = result.outcome
        for file in result.outcome.files:
            self.files[file.id] = file
        if result.failure.error == OUTCOME_UNKNOWN:
            self.unknown_writes.append(call)
        if result.outcome.memory and call.succeeded:
            run.memory_writes[call.number] = result.outcome.memory
        if all(each.result for each in reversed(run.step)):  # the last is likeliest to lack one
            self._memory, run.memory_writes = self.memory(), {}
            is_labelled = bool(self.pinned and self.pinned.labels_results)
            for each in run.step:
                if each.result and each is not run.recent[-1].validation:
                    self.prompt.messages.append(Result(each.made.id, each.result, is_labelled))
            run.hand_over = next((c for c in run.step if c.tool.ends_run and c.succeeded), None)
            run.step, run.asked, run.step_began = [], [], None

    def _on_outcome_arrived_late(self, late: pb.OutcomeArrivedLate, _: pb.Event) -> None:
        for attempt in self._call(late.call).attempts:
            if attempt.token == late.token:
                attempt.late_outcome = late.outcome

    def _on_child_reported(self, report: pb.ChildReported, event: pb.Event) -> None:
        call = self.children[report.session_id]
        call.report = report
        self.run.child_calls += report.calls
        self.run.count(report.usage)
        self.run.count_elsewhere(report.usage)
        self.unknown_elsewhere.update(report.unknown_writes)
        self._resume(event)

    # People.

    def _on_approval_requested(self, request: pb.ApprovalRequested, event: pb.Event) -> None:
        call = self._call(request.call)
        call.approval_request, self.last_asked = request, event.number
        self.run.asked.append(call)

    def _on_run_waiting(self, _: pb.RunWaiting, event: pb.Event) -> None:
        self.run.status, self.run.waiting_since = pb.RUN_STATUS_WAITING, seconds(event.time)
        self.milestones.append((event.number, len(self.runs) - 1))

    def _on_approval_decided(self, decided: pb.ApprovalDecided, event: pb.Event) -> None:
        call = self._call(decided.call)
        call.approval = decided
        if decided.approved and call in self.run.vouchers:
            self.run.restored = None
        self._resume(event)

    def _on_restored(self, restored: pb.Restored, event: pb.Event) -> None:
        run, waiting = self.run, []
        for call in run.step:
            if call.is_sub_agent and call.has_leave:
                call.restored = pb.Restored(warning=restored.warning)
        for call in run.pending:
            asked = pb.ApprovalRequested()
            asked.MergeFrom(call.approval_request or asked)
            if not asked.is_question:
                asked.reason = (
                    f"{asked.reason.removesuffix(f' {restored.warning}')} {restored.warning}"
                )
                call.approval_request, self.last_asked = asked, event.number
                waiting.append(call)
        # Beside other writes, a call that waited says nothing of how far the run has got.
        if any(
            call.tool.effect == EFFECT_WRITE and not (call.result or call.approval_request)
            for call in run.step
        ):
            waiting = [call for call in waiting if not call.made.keys]  # it holds them all up
        run.restored, run.vouchers = restored, () if restored.calls_in_doubt else waiting
        if restored.calls_in_doubt:
            self._resume(event)

    def _on_call_resolved(self, resolved: pb.CallResolved, _: pb.Event) -> None:
        call = self._call(resolved.call)
        call.resolution = resolved
        self.untold.append(call)

    def _on_feedback_given(self, feedback: pb.FeedbackGiven, event: pb.Event) -> None:
        call = self._call(feedback.call)
        call.feedback = feedback
        self.milestones.append((event.number, self.place_of_run(call)))

    def _pin(self, pinned: pb.AgentPinned) -> None:
        self.pinned, self.tools = pinned, {tool.name: tool for tool in pinned.tools}
        self.run.pinned = pinned
        self.prompt.pin(pinned)

    def _take_input(self, taken: pb.RunStarted) -> None:
        self.prompt.messages += said_with(taken, len(self.runs))
        if taken.HasField("tools"):
            self.run.narrowings.append(taken.tools)
        if taken.memory:
            self._memory = {**self._memory, **taken.memory}

    def _resume(self, event: pb.Event) -> None:
        if self.run.status == pb.RUN_STATUS_WAITING:
            self.run.seconds_waited += seconds(event.time) - self.run.waiting_since
            self.run.status = pb.RUN_STATUS_RUNNING

    def _call(self, number: int) -> Call:
        if call := self.find_call(number):
            return call
        raise LookupError(f"there is no call {number}")


_APPLIERS = {
    name.removeprefix("_on_"): method
    for name, method in vars(Session).items()
    if name.startswith("_on_")
}


def fold(session_id: str, events: Iterable[pb.Event]) -> Session:
    session = Session(session_id)
    session.apply_all(events)
    return session
