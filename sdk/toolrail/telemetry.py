"""OpenTelemetry for the services, as the standard OTEL_* variables say. Not a public interface.

A span of ours is emitted once it has ended, from times in the log or in an outcome, with an id that
is derived from what it describes. So its children can name it before it exists, and whichever
process sees the end can emit it, whoever saw the start. Nothing is imported unless it is exported.
"""

import hashlib
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolrail.errors import SetupError

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanContext, Tracer

Attributes = Mapping[str, Any]

_FLUSH_SECONDS = 2
_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}
_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_next_span_id: ContextVar[int] = ContextVar("next_span_id", default=0)

request_traceparent: ContextVar[str] = ContextVar("request_traceparent", default="")
"""Where in a trace the work that the request being served starts belongs."""


@dataclass(frozen=True, slots=True)
class Place:
    """A span's place in a trace, which is what a `traceparent` says."""

    trace_id: str
    span_id: str
    flags: str

    @classmethod
    def parse(cls, traceparent: str) -> "Place | None":
        found = _TRACEPARENT.fullmatch(traceparent)
        return cls(*found.groups()) if found else None

    def __str__(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.flags}"

    @property
    def is_sampled(self) -> bool:
        """If not, no span under it is exported, so none need be made."""
        return bool(int(self.flags, 16) & 1)

    def child(self, name: object) -> "Place":
        """The same for the same name, in any process."""
        span_id = hashlib.sha256(f"{self.span_id} {name}".encode()).hexdigest()[:16]
        return Place(self.trace_id, span_id, self.flags)

    def span_context(self) -> "SpanContext":
        from opentelemetry.trace import SpanContext, TraceFlags

        flags = TraceFlags(int(self.flags, 16))
        return SpanContext(int(self.trace_id, 16), int(self.span_id, 16), True, flags)

    def context(self) -> "Context":
        from opentelemetry.trace import NonRecordingSpan, set_span_in_context

        return set_span_in_context(NonRecordingSpan(self.span_context()))


def exports(signal: str) -> bool:
    """Whether "traces" or "metrics" have somewhere to go."""
    if os.getenv("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    if exporter := os.getenv(f"OTEL_{signal.upper()}_EXPORTER"):
        return "otlp" in exporter.split(",")
    return bool(_otlp_setting(signal, "ENDPOINT"))


def captures_content() -> bool:
    asked = os.getenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return asked.lower() in ("true", "span_only", "span_and_event")


@contextmanager
def exporting(service: str, signals: Sequence[str] = ("traces", "metrics")) -> Iterator[None]:
    """Install the providers for the length of the block, and flush them after it."""
    makers = {"traces": _trace_provider, "metrics": _meter_provider}
    try:
        providers = [makers[signal](service) for signal in signals if exports(signal)]
    except ValueError as error:
        raise SetupError(f"Correct the OTEL_* variables: {error}") from error
    try:
        yield
    finally:
        _flush(providers)


def emit(
    name: str,
    place: Place,
    parent: Place,
    times: tuple[int, int],
    attributes: Attributes,
    *,
    kind: str = "INTERNAL",
    error: str = "",
    link: Place | None = None,
) -> None:
    """Emit a span that has ended. `times` are in nanoseconds since the epoch."""
    from opentelemetry import trace

    token = _next_span_id.set(int(place.span_id, 16))
    span = _tracer().start_span(
        name,
        parent.context(),
        trace.SpanKind[kind],
        {**attributes, "error.type": error} if error else attributes,
        [trace.Link(link.span_context())] if link else None,
        start_time=times[0],
    )
    _next_span_id.reset(token)
    if error:
        span.set_status(trace.StatusCode.ERROR)
    span.end(max(times))


@contextmanager
def live_span(
    name: str, kind: str, parent: Place | None, attributes: dict[str, Any]
) -> Iterator[str]:
    """An ordinary span, under `parent` or else the current one. Gives its traceparent, if any.

    The block may add to `attributes`. An `error.type` among them marks the span as failed.
    """
    from opentelemetry import trace

    span = _tracer().start_span(
        name, parent.context() if parent else None, trace.SpanKind[kind], attributes
    )
    ids = span.get_span_context()
    place = Place(f"{ids.trace_id:032x}", f"{ids.span_id:016x}", f"{ids.trace_flags:02x}")
    try:
        yield str(place) if ids.is_valid else ""
    except Exception as error:  # its text may quote the user's
        attributes["error.type"] = type(error).__name__
        raise
    finally:
        span.set_attributes(attributes)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end()


@contextmanager
def serving(
    name: str, traceparent: str, attributes: dict[str, Any], *, starts_work: bool, is_exported: bool
) -> Iterator[None]:
    """The span of a request to a service. It sets `request_traceparent`, exported or not."""
    parent = Place.parse(traceparent)
    # Untraced polling and heartbeats would each make a trace of their own.
    if is_exported and (parent or starts_work):
        with live_span(name, "SERVER", parent, attributes) as ours:
            request_traceparent.set(ours)
            yield
    else:
        request_traceparent.set(str(parent or ""))
        yield


@cache
def _tracer() -> "Tracer":
    """Asking for it costs a third as much as a span. It follows a provider that is set later."""
    from opentelemetry import trace

    return trace.get_tracer("toolrail")


def _flush(providers: Sequence[Any]) -> None:
    """Exporters retry for long when the collector is down, which must not hold up an exit."""
    threads = [threading.Thread(target=each.shutdown, daemon=True) for each in providers]
    deadline = time.monotonic() + _FLUSH_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())


def _trace_provider(service: str) -> Any:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    class DerivedIds(RandomIdGenerator):
        def generate_span_id(self) -> int:
            return _next_span_id.get() or super().generate_span_id()

    provider = TracerProvider(
        resource=_resource(service), id_generator=DerivedIds(), shutdown_on_exit=False
    )
    exporter = _exporters("traces", "trace_exporter").OTLPSpanExporter()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider


def _meter_provider(service: str) -> Any:
    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    exporter = _exporters("metrics", "metric_exporter").OTLPMetricExporter()
    provider = MeterProvider(
        [PeriodicExportingMetricReader(exporter)], _resource(service), shutdown_on_exit=False
    )
    metrics.set_meter_provider(provider)
    return provider


def _resource(service: str) -> Any:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    instance = f"{os.uname().nodename}-{os.getpid()}"
    ours = Resource.create({"service.name": f"toolrail-{service}", "service.instance.id": instance})
    return ours.merge(OTELResourceDetector().detect())


def _exporters(signal: str, module: str) -> Any:
    protocol = _otlp_setting(signal, "PROTOCOL") or "http/protobuf"
    if protocol not in _PROTOCOLS:
        raise SetupError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}. Use grpc or http/protobuf.")
    return import_module(f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}.{module}")


def _otlp_setting(signal: str, name: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    return os.getenv(f"{prefix}_{signal.upper()}_{name}") or os.getenv(f"{prefix}_{name}")
