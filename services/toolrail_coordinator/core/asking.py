"""When to ask the model again after a failure, and when to turn to its fallback."""

from dataclasses import dataclass

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.state import Session

MODEL_TRIES = 6
TRIES_BEFORE_FALLBACK = 2
LONGEST_MODEL_WAIT_SECONDS = 300


@dataclass(frozen=True, slots=True)
class AskModel:
    after_seconds: float = 0
    use_fallback: bool = False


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
