"""An OTLP receiver, over both HTTP and gRPC."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import grpc
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_grpc

from tests.rig.fleet import until


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@dataclass
class Span:
    service: str
    proto: object

    @property
    def attributes(self):
        return plain(self.proto.attributes)


class Receiver(traces_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.headers = [], []
        self.points = {}
        """The latest data points of each metric."""

    async def Export(self, request, context=None):
        for batch in request.resource_spans:
            service = plain(batch.resource.attributes)["service.name"]
            self.spans += [Span(service, s) for scope in batch.scope_spans for s in scope.spans]
        return traces.ExportTraceServiceResponse()

    async def post(self, request):
        self.headers.append(request.headers)
        if request.match_info["signal"] == "traces":
            await self.Export(traces.ExportTraceServiceRequest.FromString(await request.read()))
            return web.Response()
        export = metrics.ExportMetricsServiceRequest.FromString(await request.read())
        for scope in (s for batch in export.resource_metrics for s in batch.scope_metrics):
            for metric in scope.metrics:
                self.points[metric.name] = getattr(metric, metric.WhichOneof("data")).data_points
        return web.Response()

    def point(self, name, **labels):
        """The metric's point with these values among its attributes."""
        for point in self.points.get(name, ()):
            if set(labels.values()) <= set(plain(point.attributes).values()):
                return point
        return None

    def trace(self, trace_id):
        return [span for span in self.spans if span.proto.trace_id.hex() == trace_id]

    def tree(self, trace_id):
        """An indented line for each span, in order of start. An orphan is not indented."""
        spans = sorted(self.trace(trace_id), key=lambda span: span.proto.start_time_unix_nano)
        ids = {span.proto.span_id for span in spans}

        def lines(parents, indent):
            for span in parents:
                yield f"{indent}{span.proto.name} [{span.service.removeprefix('toolrail-')}]"
                children = [s for s in spans if s.proto.parent_span_id == span.proto.span_id]
                yield from lines(children, indent + "  ")

        return list(lines([span for span in spans if span.proto.parent_span_id not in ids], ""))


@asynccontextmanager
async def otlp_receiver():
    receiver, app, server = Receiver(), web.Application(), grpc.aio.server()
    app.router.add_post("/v1/{signal}", receiver.post)
    traces_grpc.add_TraceServiceServicer_to_server(receiver, server)
    receiver.grpc_url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    try:
        async with TestServer(app) as http:
            receiver.http_url = str(http.make_url(""))
            yield receiver
    finally:
        await server.stop(None)


async def trace_id_of(client, run):
    return (await client.events(run.session_id))[0].run_started.traceparent.split("-")[1]


async def tree_of(fleet, trace_id, expected):
    await until(lambda: len(fleet.otlp.trace(trace_id)) >= len(expected.splitlines()))
    return "\n".join(fleet.otlp.tree(trace_id))
