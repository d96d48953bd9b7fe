"""Takes what the real collector exports to the Jaeger and the Prometheus that tests can get.

conda-forge's Jaeger is older than OTLP, so spans go on in Zipkin's format. Debian's collector has
no `prometheus` exporter, so metrics are served here, named by OpenTelemetry's rules for Prometheus.
"""

import json
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import accumulate

import aiohttp
import grpc
import yaml
from aiohttp import web
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.infra.compose import ROOT
from tests.rig.otlp import plain

JAEGER = ["jaeger-all-in-one", "--collector.zipkin.host-port=:9411"]


def _zipkin(span, service):
    return {
        "traceId": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "name": span.name,
        "timestamp": span.start_time_unix_nano // 1000,
        "duration": (span.end_time_unix_nano - span.start_time_unix_nano) // 1000,
        "localEndpoint": {"serviceName": service},
        "tags": {key: str(value) for key, value in plain(span.attributes).items()},
    } | ({"parentId": span.parent_span_id.hex()} if span.parent_span_id else {})


class _ToZipkin(trace_service_pb2_grpc.TraceServiceServicer):
    async def Export(self, request, context):
        spans = [
            _zipkin(span, plain(batch.resource.attributes)["service.name"])
            for batch in request.resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]
        url = "http://jaeger:9411/api/v2/spans"
        async with aiohttp.request("POST", url, json=spans, raise_for_status=True):
            return trace_service_pb2.ExportTraceServiceResponse()


def _samples(metric):
    """Each one's name, labels and value."""
    name = metric.name.replace(".", "_") + ("_seconds" if metric.unit == "s" else "")
    assert metric.unit in ("", "s") or metric.unit.startswith("{"), "that unit adds a suffix"
    kind = metric.WhichOneof("data")
    for point in getattr(metric, kind).data_points:
        labels = {key.replace(".", "_"): value for key, value in plain(point.attributes).items()}
        if kind == "histogram":
            bounds = [*point.explicit_bounds, "+Inf"]
            for bound, count in zip(bounds, accumulate(point.bucket_counts), strict=True):
                yield f"{name}_bucket", labels | {"le": bound}, count
        else:
            suffix = "_total" if metric.sum.is_monotonic else ""
            yield name + suffix, labels, getattr(point, point.WhichOneof("value"))


class _ToPrometheus(metrics_service_pb2_grpc.MetricsServiceServicer):
    def __init__(self):
        self._latest = {}

    async def Export(self, request, context):
        for batch in request.resource_metrics:
            instance = plain(batch.resource.attributes)["service.instance.id"]
            for metric in (each for scope in batch.scope_metrics for each in scope.metrics):
                for name, labels, value in _samples(metric):
                    labels = labels | {"instance": instance}
                    pairs = [f"{key}={json.dumps(str(text))}" for key, text in labels.items()]
                    self._latest[f"{name}{{{','.join(pairs)}}}"] = value
        return metrics_service_pb2.ExportMetricsServiceResponse()

    async def scrape(self, request):
        return web.Response(text="".join(f"{key} {value}\n" for key, value in self._latest.items()))


@asynccontextmanager
async def adapters(folder):
    """Gives the path of infra/collector.yml with its two exporters turned this way."""
    config = yaml.safe_load((ROOT / "infra/collector.yml").read_text())
    host, port = config["exporters"].pop("prometheus")["endpoint"].split(":")
    server, metrics, app = grpc.aio.server(), _ToPrometheus(), web.Application()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(_ToZipkin(), server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(metrics, server)
    app.router.add_get("/metrics", metrics.scrape)

    ((name, exporter),) = config["exporters"].items()
    exporter["endpoint"] = f"jaeger:{server.add_insecure_port('127.0.0.1:0')}"
    pipeline = config["service"]["pipelines"]["metrics"]
    pipeline["exporters"][pipeline["exporters"].index("prometheus")] = name
    (path := folder / "collector.yml").write_text(yaml.safe_dump(config))

    async with AsyncExitStack() as stack:
        await server.start()
        stack.push_async_callback(server.stop, 0)
        await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=0.1)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, int(port)).start()
        yield path
