"""The span of a request."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from toolrail.telemetry import Place, live_span

_STARTS = ("/StartRun", "/StartTurn", "/ExecuteCalls", "/ForkSession")

request_traceparent: ContextVar[str] = ContextVar("request_traceparent", default="")
"""Where in a trace the work that this request starts belongs."""


@contextmanager
def serving(method: str, traceparent: str, is_exported: bool) -> Iterator[None]:
    parent = Place.parse(traceparent)
    # Untraced polling and heartbeats would each make a trace of their own.
    if is_exported and (parent or method.endswith(_STARTS)):
        attributes = {"rpc.system.name": "grpc", "rpc.method": method}
        with live_span(method, "SERVER", parent, attributes) as ours:
            request_traceparent.set(ours)
            yield
    else:
        request_traceparent.set(str(parent or ""))
        yield
