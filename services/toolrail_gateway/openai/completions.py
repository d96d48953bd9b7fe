"""A run that has come to rest, as a chat completion."""

import time
from dataclasses import dataclass, field
from typing import Any

from toolrail.telling import awaited
from toolrail.views import Run, RunStatus
from toolrail_gateway.openai.errors import ApiError

Json = dict[str, Any]


@dataclass(frozen=True)
class Completion:
    """What all the chunks of one have in common."""

    run_id: str
    agent: str
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, run: Run) -> Json:
        message = {"role": "assistant", "content": answer_of(run), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(run)}
        more = {"choices": [choice], "usage": _usage(run), "toolrail": about(run)}
        return self._head("chat.completion") | more

    def chunk(self, delta: Json, run: Run | None = None) -> Json:
        """Given the run, it is the last."""
        choice = {
            "index": 0,
            "delta": delta,
            "logprobs": None,
            "finish_reason": run and _finish(run),
        }
        more = {"toolrail": about(run)} if run else {}
        return self._head("chat.completion.chunk") | {"choices": [choice], **more}

    def usage_chunk(self, run: Run) -> Json:
        return self._head("chat.completion.chunk") | {"choices": [], "usage": _usage(run)}

    def _head(self, kind: str) -> Json:
        id = f"chatcmpl-{self.run_id}"
        return {"id": id, "object": kind, "created": self.created, "model": self.agent}


def answer_of(run: Run) -> str:
    """The coordinator knows a history that has a waiting run's answer by the session's id in it."""
    if run.status == RunStatus.FAILED:
        raise ApiError(502, "run_failed", f"The run failed. {run.reason}", about=about(run))
    if run.status == RunStatus.CANCELLED:
        raise ApiError(409, "run_cancelled", run.reason or "", about=about(run))
    if run.status != RunStatus.WAITING:
        return run.output
    if question := next((each for each in run.pending if each.is_question), None):
        return question.message or ""
    calls = "\n".join(map(awaited, run.pending))
    return f"{calls}\nSession {run.session_id} goes on once that is decided. Write again then."


def about(run: Run) -> Json:
    pending = [
        {
            "session_id": each.session_id,
            "call": each.number,
            "tool": each.name,
            "message": each.message,
        }
        for each in run.pending
    ]
    ids = {"session_id": run.session_id, "run_id": run.id}
    return {**ids, "status": run.status, "reason": run.reason, "pending": pending}


def _finish(run: Run) -> str:
    """An answer that a guard or a limit cut short is incomplete, which is what `length` says."""
    return "length" if run.status == RunStatus.STOPPED else "stop"


def _usage(run: Run) -> Json:
    usage = run.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
