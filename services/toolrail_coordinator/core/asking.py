"""After a request has failed: what to change, when to ask again, and when to use the fallback."""

import re
from dataclasses import dataclass

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import choice
from toolrail_coordinator.core.budget import Budget, after_overflow
from toolrail_coordinator.core.state import Session

MODEL_TRIES = 6
TRIES_BEFORE_FALLBACK = 2
LONGEST_MODEL_WAIT_SECONDS = 300
MOST_OVERFLOWS = 4

_BAD_GRAMMAR = re.compile(
    r"(compile|invalid|transform into a).{0,30}grammar|grammar.{0,30}(compil|error)|xgrammar",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class AskModel:
    after_seconds: float = 0
    use_fallback: bool = False


def diagnose(session: Session, budget: Budget | None, failed: pb.ModelFailed) -> str:
    """Mark in `failed` what the next request can do without, and sum it up for the operator.

    The server's own words may quote the prompt, so they go only in the session's log.
    """
    run, message = session.run, failed.message
    if budget and (size := after_overflow(session, budget, message)):
        if sum(bool(each.context_tokens) for each in run.model_failures) < MOST_OVERFLOWS:
            failed.context_tokens, failed.transient = size, True
        return "The prompt was too long for the model"
    if run.request:
        request, is_grammar = run.request.model_requested, _BAD_GRAMMAR.search(message)
        is_refusal = is_grammar or not failed.transient or "response_format" in message
        if is_refusal and choice.response_format(session):
            failed.bad_format = failed.transient = True
            return "The server refused the answer's format, so we ask for less"
        if is_grammar and request.constrained:
            failed.bad_grammar = failed.transient = True
            return "The grammar did not compile, so we go on without constrained decoding"
        if not failed.transient and '"tool_choice":' in request.settings:
            failed.bad_choice = failed.transient = True
            return "The server refused the tool choice, so only we enforce it"
    return message.partition(": ")[0].rstrip(".")


def next_request(session: Session) -> AskModel | None:
    """None if the step has had all the requests that are worth making."""
    run = session.run
    if not run.model_failures:
        return AskModel()
    failures = [each for each in run.model_failures if not _is_mended(each)]
    own = [each for each in failures if not each.of_fallback]
    again = _retry(own, use_fallback=False)
    is_promising = again and len(own) < TRIES_BEFORE_FALLBACK and again.after_seconds < 1
    if is_promising or not (session.pinned and session.agent.fallback_model):
        return again
    return _retry([each for each in failures if each.of_fallback], use_fallback=True) or again


def _is_mended(failed: pb.ModelFailed) -> bool:
    """The next request will differ, so there is no reason to wait."""
    return any((failed.bad_grammar, failed.bad_format, failed.bad_choice, failed.context_tokens))


def _retry(failures: list[pb.ModelFailed], *, use_fallback: bool) -> AskModel | None:
    if not failures:
        return AskModel(0, use_fallback)
    last = failures[-1]
    too_long = last.retry_after_seconds > LONGEST_MODEL_WAIT_SECONDS
    if too_long or not last.transient or len(failures) >= MODEL_TRIES:
        return None
    # The first retry is immediate: it is most often for a kept-alive connection that had closed.
    backoff = 0.5 * (2 ** (len(failures) - 1) - 1)
    return AskModel(max(backoff, last.retry_after_seconds), use_fallback)
