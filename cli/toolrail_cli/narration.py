"""A session's events, told to a person. A live run and a stored one read the same."""

import sys
from collections.abc import Iterable
from textwrap import indent

from toolrail.telling import remark_on
from toolrail.v1 import event_pb2 as pb
from toolrail.views import RunStatus, Session, duration, label
from toolrail_cli.progress_lines import ProgressLines
from toolrail_cli.terminal import brief, inert, styled


class Narrator:
    def __init__(self, width: int | None) -> None:
        """Arguments and results are cut at `width`. With None they are whole, with tracebacks."""
        self._width = width
        self._names: dict[int, str] = {}
        self._is_mid_text = False
        self._progress = ProgressLines(self._names)

    def tell(self, event: pb.Event) -> None:
        """Of a run under way, so it is shown at once."""
        self.tell_all([event])

    def tell_all(self, events: Iterable[pb.Event]) -> None:
        for event in events:
            self._tell(event)
        sys.stdout.flush()

    def _tell(self, event: pb.Event) -> None:
        if event.HasField("call_progress"):
            self._progress.tell(event.call_progress)
            return
        self._progress.flush()
        match event.WhichOneof("kind"):
            case "run_started" if event.run_started.HasField("batch"):
                print("\n" + styled("A batch from the caller:", "bold"))
            case "run_started" | "input_queued":
                self._end_text()
                is_start = event.HasField("run_started")
                taken = event.run_started if is_start else event.input_queued.input
                if taken.instructions.text:
                    self._note(f"Added instructions: {taken.instructions.text}")
                print("\n" + styled(f"> {inert(taken.input)}", "bold"))
            case "text_delta":
                self._is_mid_text = True
                print(inert(event.text_delta.text), end="")
            case "model_replied":
                self._tell_reply(event.model_replied)
            case "answer_submitted":
                self._names[event.answer_submitted.validation.number] = "the answer's validators"
            case "model_failed":
                self._note(f"The request gave no reply. {event.model_failed.message}")
            case "attempt_failed":
                failed = event.attempt_failed
                self._tell_outcome(
                    "↻", "yellow", failed.call, failed.outcome, _ending(failed.outcome)
                )
            case "call_ended":
                ended, failure = event.call_ended, event.call_ended.failure
                if failure.error:
                    text = f"{failure.error}: {failure.message}"
                    self._tell_outcome("✗", "red", ended.call, ended.outcome, text)
                else:
                    self._tell_outcome(
                        "✓", "green", ended.call, ended.outcome, ended.outcome.result
                    )
            case "hook_ended":
                hook = event.hook_ended
                self._tell_outcome("■", "yellow", hook.call, hook.outcome, remark_on(event) or "")
            case "outcome_arrived_late":
                late = event.outcome_arrived_late
                text = f"a lost worker reports: {late.outcome.result or _ending(late.outcome)}"
                self._tell_outcome("?", "yellow", late.call, late.outcome, text)
            case "run_ended":
                ended_run = event.run_ended
                if ended_run.reason:
                    self._note(f"{RunStatus.of(ended_run.status)}: {ended_run.reason}")
                elif ended_run.HasField("output"):
                    print(inert(ended_run.output))
            case _ if remark := remark_on(event):
                self._note(remark)

    def _tell_reply(self, reply: pb.ModelReplied) -> None:
        if reply.text and not self._is_mid_text:
            print(inert(reply.text))
        self._end_text()
        for call in reply.calls:
            self._names[call.number] = brief(call.name, 64)
            line = f"{self._names[call.number]} {self._cut(call.raw_arguments or call.arguments)}"
            print(styled(f"  → {call.number} ", "cyan") + line)
            if call.repairs:
                print(styled(f"      repaired: {self._cut('; '.join(call.repairs))}", "dim"))
        if reply.repairs:
            print(styled(f"  repaired: {self._cut('; '.join(reply.repairs))}", "dim"))

    def _tell_outcome(
        self, mark: str, style: str, call: int, outcome: pb.Outcome, text: str
    ) -> None:
        seconds = duration(outcome)
        took = "" if seconds is None else f" {seconds * 1000:,.1f} ms on {brief(outcome.worker)}"
        print(styled(f"  {mark} {call} ", style) + self._names.get(call, "") + styled(took, "dim"))
        print(indent(self._cut(text), " " * 6))
        if outcome.detail:  # of a traceback, the last line says most
            detail = outcome.detail.rstrip()
            detail = detail.rpartition("\n")[2] if self._width else detail
            print(styled(indent(self._cut(detail), " " * 6), "dim"))

    def _note(self, text: str) -> None:
        self._end_text()
        print(styled(f"  ! {inert(text).rstrip()}", "yellow"))

    def _end_text(self) -> None:
        if self._is_mid_text:
            print()
        self._is_mid_text = False

    def _cut(self, text: str) -> str:
        return brief(text, self._width) if self._width else inert(text)


def print_memory(session: Session) -> None:
    if memory := session.proto.memory:
        print(styled("\nWorking memory:", "dim"))
        for key in sorted(memory):
            print(f"  {brief(key)} = {brief(memory[key])}")


def _ending(outcome: pb.Outcome) -> str:
    name = label(outcome, "ending")
    return f"{name}: {outcome.cause}" if outcome.cause else name
