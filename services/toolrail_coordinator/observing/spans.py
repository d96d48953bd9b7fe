"""A run's spans.

invoke_agent            under the StartRun request
  step
    chat                its place goes to the model server
    attempt             its place goes to the worker, which adds execute_tool
      queue wait
  chat                  for a summary, or a check of the answer
  resume                where a coordinator picked the run up from its log
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from toolrail.telemetry import Place, emit
from toolrail.v1 import event_pb2 as pb
from toolrail.views import RunStatus
from toolrail_coordinator.core.replies import Reply
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.state import Session

# A new request ends one whose owner died.
_ENDS_REQUEST = ("model_replied", "model_failed", "model_requested", "run_ended")


@dataclass
class Tried:
    """What a trial's events do not say. Its recorded replies and results get no spans."""

    source: str
    """The session that it runs again, if any."""
    has_asked: bool = False
    """Whether the open request went to a model."""


def chat_traceparent(run: Run) -> str:
    """For the request that has just been recorded."""
    root = Place.parse(run.traceparent)
    return str(_chat(root, run)) if root else ""


@contextmanager
def aside_span(session: Session, settings: str, reply: Reply) -> Iterator[str]:
    """Around a request that is no step's, and so has no events. Gives its traceparent."""
    if not (root := Place.parse(session.run.traceparent)):
        yield ""
        return
    whole, began, answer = root.child(session.run.id), time.time_ns(), None
    try:
        yield str(whole.child(began))
        answer = reply
    finally:
        if not reply.is_stand_in:
            times = began, time.time_ns()
            _emit_chat(session, settings, answer, whole.child(began), whole, times)


def attempt_traceparent(run: Run, token: bytes) -> str:
    root = Place.parse(run.traceparent)
    return str(_step(root, run).child(token)) if root else ""


def emit_resume(session: Session, coordinator: str) -> None:
    run, now = session.run, time.time_ns()
    if (root := Place.parse(run.traceparent)) and root.is_sampled:
        whole, link = root.child(run.id), _step(root, run)
        attributes = {"toolrail.coordinator": coordinator}
        emit("resume", whole.child(now), whole, (now, now), attributes, link=link)


def emit_ended(session: Session, event: pb.Event, trial: Tried | None = None) -> None:
    """Emit the spans that this event ends. It has not been applied to the session yet."""
    run, now = session.run, event.time.ToNanoseconds()
    if not ((root := Place.parse(run.traceparent)) and root.is_sampled):
        return
    kind, ends_step = event.WhichOneof("kind"), False
    if kind in _ENDS_REQUEST and run.request and (not trial or trial.has_asked):
        _emit_request(root, session, event, now)
    match kind:
        case "model_replied" if run.request:
            ends_step = not event.model_replied.calls
        case "attempt_discarded":
            early, step = event.attempt_discarded, _step(root, run)
            times = (early.outcome.start_time.ToNanoseconds() or now, now)
            attributes = {"gen_ai.tool.name": early.name, "toolrail.discarded": True}
            emit(f"attempt {early.name}", step.child(early.token), step, times, attributes)
        case "attempt_failed":
            failed = event.attempt_failed
            _emit_attempt(root, run, session.calls[failed.call - 1], failed.outcome, "retried", now)
        case "call_given_up" | "hook_ended":
            over = getattr(event, kind)
            error = "" if over.outcome.ending == pb.ENDING_RETURNED else "given_up"
            _emit_attempt(root, run, session.calls[over.call - 1], over.outcome, error, now)
        case "check_passed":
            passed = event.check_passed
            _emit_attempt(root, run, session.calls[passed.call - 1], passed.outcome, "", now)
        case "call_ended":
            ended = event.call_ended
            call = session.calls[ended.call - 1]
            if call.open_attempt or not trial:
                _emit_attempt(root, run, call, ended.outcome, ended.failure.error, now)
            ends_step = all(each.result or each is call for each in run.step)
        case "run_ended":
            ends_step = True
            _emit_run(root, session, event.run_ended, now, trial)
    if ends_step and run.step_began:
        times = (run.step_began.ToNanoseconds(), now)
        emit(
            "step",
            _step(root, run),
            root.child(run.id),
            times,
            {"toolrail.step": _step_number(run)},
        )


def emit_abandoned(session: Session, trial: Tried) -> None:
    """End the spans of a trial's run that will get no more events."""
    run, last = session.run, pb.Event(run_ended=pb.RunEnded(status=pb.RUN_STATUS_CANCELLED))
    if run.has_ended or not (root := Place.parse(run.traceparent)):
        return
    last.time.FromNanoseconds(now := time.time_ns())
    for call in run.step:
        if call.open_attempt:
            _emit_attempt(root, run, call, pb.Outcome(), "cancelled", now)
    emit_ended(session, last, trial)


def _emit_run(
    root: Place, session: Session, ended: pb.RunEnded, now: int, trial: Tried | None
) -> None:
    run, status = session.run, RunStatus.of(ended.status)
    attributes: dict[str, object] = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": run.started.agent,
        "gen_ai.conversation.id": session.id,
        "toolrail.run.id": run.id,
        "toolrail.run.status": status.value,
    }
    if trial:
        attributes |= {"toolrail.trial": True, "toolrail.trial.source": trial.source}
    name, times = f"invoke_agent {run.started.agent}", (run.began.ToNanoseconds(), now)
    error = status.value if status == RunStatus.FAILED else ""
    emit(name, root.child(run.id), root, times, attributes, error=error)


def _emit_request(root: Place, session: Session, event: pb.Event, now: int) -> None:
    run = session.run
    assert run.request
    reply = event.model_replied if event.HasField("model_replied") else None
    settings, times = run.request.model_requested.settings, (run.request.time.ToNanoseconds(), now)
    _emit_chat(session, settings, reply, _chat(root, run), _step(root, run), times)


def _emit_chat(
    session: Session,
    settings: str,
    reply: pb.ModelReplied | Reply | None,
    place: Place,
    parent: Place,
    times: tuple[int, int],
) -> None:
    asked = json.loads(settings)
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",  # the API that we speak, whoever serves it
        "gen_ai.conversation.id": session.id,
        "gen_ai.request.model": asked["model"],
        "gen_ai.request.max_tokens": asked["max_tokens"],
    }
    if reply:
        attributes |= {
            "gen_ai.response.finish_reasons": [reply.finish_reason],
            "gen_ai.usage.input_tokens": reply.usage.prompt_tokens,
            "gen_ai.usage.output_tokens": reply.usage.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": reply.usage.cached_tokens,
        }
    error = "" if reply else "no_reply"
    emit(f"chat {asked['model']}", place, parent, times, attributes, kind="CLIENT", error=error)


def _emit_attempt(
    root: Place, run: Run, call: Call, outcome: pb.Outcome, error: str, now: int
) -> None:
    """A call that ends with no attempt open gets a span with no length, so that it is seen."""
    attempt, step = call.open_attempt, _step(root, run)
    place = step.child(attempt.token if attempt else call.number)
    started = (attempt and outcome.start_time.ToNanoseconds()) or now
    sent = min(attempt.sent.ToNanoseconds(), started) if attempt else now
    attributes = {"gen_ai.tool.name": call.tool.name, "toolrail.call": call.number}
    phase = "check" if call.is_checking else "on_cancel" if call.given_up else "attempt"
    name = f"{phase if attempt else 'attempt'} {call.tool.name}".rstrip()
    emit(name, place, step, (sent, now), attributes, kind="PRODUCER", error=error)
    if attempt and not call.child:
        emit("queue wait", place.child("queue wait"), place, (sent, started), attributes)


def _step_number(run: Run) -> int:
    return len(run.replies) + (not run.step)


def _step(root: Place, run: Run) -> Place:
    return root.child(run.id).child(_step_number(run))


def _chat(root: Place, run: Run) -> Place:
    assert run.request
    return _step(root, run).child(run.request.time.ToNanoseconds())
