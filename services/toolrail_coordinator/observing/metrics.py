"""A coordinator's metrics. Each counts only the sessions that it owns, so add them up."""

from collections.abc import Callable, Iterable, Mapping

from opentelemetry.metrics import CallbackOptions, Observation, get_meter

from toolrail.v1 import event_pb2 as pb
from toolrail.views import RunStatus, duration
from toolrail_coordinator.core.replies import Reply
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session

ByTool = Callable[[], Mapping[tuple[str, str], int]]
"""Gives a figure for each tenant and tool. It is called from the exporter's thread."""

_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]


class Metrics:
    def __init__(self, queue_depths: ByTool, breaker_states: ByTool) -> None:
        meter = get_meter("toolrail")
        self._queue_wait, self._tool_time, self._model_time, self._first_chunk = (
            meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=_SECONDS)
            for name in (
                "toolrail.queue.wait",
                "gen_ai.execute_tool.duration",
                "gen_ai.client.operation.duration",
                "gen_ai.client.operation.time_to_first_chunk",
            )
        )
        self._runs = meter.create_counter("toolrail.runs", "{run}")
        self._guards = meter.create_counter("toolrail.guards", "{run}")
        self._calls = meter.create_counter("toolrail.calls", "{call}")
        self._tokens = meter.create_counter("toolrail.tokens", "{token}")
        meter.create_observable_gauge("toolrail.queue.depth", [_gauge(queue_depths)], "{attempt}")
        meter.create_observable_gauge("toolrail.breaker.state", [_gauge(breaker_states)])

    def count(self, tenant: str, session: Session, event: pb.Event) -> None:
        """The event has not been applied to the session yet."""
        match event.WhichOneof("kind"):
            case "attempt_failed" | "call_given_up" as kind:
                failed = getattr(event, kind)
                self._count_attempt(tenant, session.calls[failed.call - 1], failed.outcome)
            case "call_ended":
                ended = event.call_ended
                call = session.calls[ended.call - 1]
                self._count_attempt(tenant, call, ended.outcome)
                outcome = {"toolrail.outcome": ended.failure.error or "ok"}
                self._calls.add(1, _tool_labels(tenant, call.tool.name) | outcome)
            case "guard_fired":
                guard = {"toolrail.guard": event.guard_fired.guard}
                self._guards.add(1, _agent_labels(tenant, session) | guard)
            case "run_ended":
                status = {"toolrail.run.status": RunStatus.of(event.run_ended.status).value}
                self._runs.add(1, _agent_labels(tenant, session) | status)

    def count_request(self, tenant: str, model: str, seconds: float, reply: Reply | None) -> None:
        """Not all are in a log: a trial's are in none."""
        labels = {"toolrail.tenant": tenant, "gen_ai.request.model": model}
        if reply is None:
            self._model_time.record(seconds, labels | {"error.type": "model_failed"})
            return
        self._model_time.record(seconds, labels)
        self._first_chunk.record(reply.first_token_seconds, labels)
        for kind, tokens in [
            ("input", reply.usage.prompt_tokens),
            ("cached", reply.usage.cached_tokens),
            ("output", reply.usage.completion_tokens),
        ]:
            self._tokens.add(tokens, labels | {"gen_ai.token.type": kind})

    def _count_attempt(self, tenant: str, call: Call, outcome: pb.Outcome) -> None:
        if (attempt := call.open_attempt) and (seconds := duration(outcome)) is not None:
            labels = _tool_labels(tenant, call.tool.name)
            waited = (outcome.start_time.ToNanoseconds() - attempt.sent.ToNanoseconds()) / 1e9
            self._queue_wait.record(max(waited, 0), labels)
            self._tool_time.record(max(seconds, 0), labels)


def _agent_labels(tenant: str, session: Session) -> dict[str, str]:
    return {"toolrail.tenant": tenant, "gen_ai.agent.name": session.run.started.agent}


def _tool_labels(tenant: str, tool: str) -> dict[str, str]:
    return {"toolrail.tenant": tenant, "gen_ai.tool.name": tool}


def _gauge(figures: ByTool) -> Callable[[CallbackOptions], Iterable[Observation]]:
    return lambda _: [Observation(value, _tool_labels(*key)) for key, value in figures().items()]
