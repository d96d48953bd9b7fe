"""Scrubbing the spans that tools make, whoever set up the provider.

OpenTelemetry has no public way to change a span's events, and a recorded exception is one. So this
wraps the private method that makes what every processor is given. A contract test holds it.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

from toolrail.scrubbing import Scrubber

_MCP_SCOPE = "mcp-python-sdk"


@functools.cache
def scrub_spans(scrubber_now: Callable[[], Scrubber]) -> None:
    """From now on, in this process."""
    from opentelemetry.sdk.trace import Span

    readable = Span._readable_span

    def readable_and_scrubbed(span: Span) -> Any:
        ended, scrubber = readable(span), scrubber_now()
        if ended.instrumentation_scope and ended.instrumentation_scope.name == _MCP_SCOPE:
            _drop_content(ended)
        return _scrubbed_span(ended, scrubber) if scrubber else ended

    Span._readable_span = readable_and_scrubbed  # type: ignore[method-assign, assignment]


def _drop_content(span: Any) -> None:
    """The MCP library quotes a server's errors, and names a span after the prompt asked for."""
    from opentelemetry.trace import Status

    span._status, span._events = Status(span.status.status_code), ()
    if span.name.startswith("MCP send "):
        span._name = f"MCP send {span.attributes['mcp.method.name']}"


def _scrubbed_span(span: Any, scrubber: Scrubber) -> Any:
    from opentelemetry.sdk.trace import Event
    from opentelemetry.trace import Link, Status

    def clean(value: Any) -> Any:
        match value:
            case str():
                return scrubber.scrub(value)
            case Mapping():
                return {clean(key): clean(each) for key, each in value.items()}
            case list() | tuple():
                return tuple(map(clean, value))
            case bytes() | int() if scrubber.finds(str(value)):
                return scrubber.scrub(str(value))
        return value

    scrubbed = copy.copy(span)
    scrubbed._name, scrubbed._attributes = clean(span.name), clean(span.attributes)
    scrubbed._events = [Event(clean(e.name), clean(e.attributes), e.timestamp) for e in span.events]
    scrubbed._links = [Link(each.context, clean(each.attributes)) for each in span.links]
    scrubbed._status = Status(span.status.status_code, clean(span.status.description))
    return scrubbed
