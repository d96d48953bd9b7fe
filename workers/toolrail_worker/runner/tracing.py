"""Making a tool's own spans part of its call's trace. An app that makes none pays nothing."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from toolrail.scrubbing import Scrubber, scrubber_for
from toolrail.telemetry import exporting
from toolrail.v1.transport_pb2 import Attempt
from toolrail_worker.runner.credentials import lent_to_exporters
from toolrail_worker.runner.span_scrubbing import scrub_spans
from toolrail_worker.spans import tool_place

_attempt: ContextVar[Attempt] = ContextVar("attempt")
_latest = [Attempt()]
"""For a span that ends in a plain thread, which has no context variables of its call's."""


@contextmanager
def export_the_apps_spans() -> Iterator[None]:
    """Unless the app has set up a provider of its own."""
    trace = sys.modules.get("opentelemetry.trace")
    with ExitStack() as stack:
        if trace and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            with lent_to_exporters():
                stack.enter_context(exporting("worker", ["traces"]))
        if "opentelemetry.sdk.trace" in sys.modules:  # connectors make spans before any call
            scrub_spans(_scrubber_now)
        yield


@contextmanager
def within_trace_of(attempt: Attempt) -> Iterator[None]:
    if "opentelemetry.sdk.trace" in sys.modules:
        scrub_spans(_scrubber_now)
        _attempt.set(attempt)
        _latest[0] = attempt
    context = sys.modules.get("opentelemetry.context")
    if context is None or (place := tool_place(attempt)) is None:
        yield
        return
    token = context.attach(place.context())
    try:
        yield
    finally:
        context.detach(token)


def _scrubber_now() -> Scrubber:
    return scrubber_for(_attempt.get(_latest[0]))
