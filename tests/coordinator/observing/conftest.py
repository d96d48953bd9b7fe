import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.rig.fleet import open_fleet
from tests.rig.otlp import otlp_receiver
from tests.rig.walking import small_model

APP = """
import asyncio, os
from opentelemetry import trace
from toolrail import Agent, Breaker, tool

tracer = trace.get_tracer("app")

@tool(effect="read")
async def look(secret: str, until: str = "") -> str:
    with tracer.start_as_current_span("query"):
        while until and not os.path.exists(until):
            await asyncio.sleep(0.02)
    return secret.upper()

@tool(effect="read")
async def fetch(seed: int, size: int) -> str:
    return f"{seed} " * size

@tool
def save() -> None:
    with tracer.start_as_current_span("insert"):
        pass

@tool(breaker=Breaker(failures=1, seconds=60))
def crash() -> None:
    os._exit(1)

@tool(effect="read", queue="unserved")
def stranded() -> None: ...

agent = Agent(name="agent", tools=[look, save, crash, stranded])
lead = Agent(name="lead", tools=[agent])
careful = Agent(name="careful", tools=[look], check_answer=True)
walker = Agent(name="walker", tools=[fetch], model="small", max_steps=40)
"""


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    """The coordinators export over HTTP, and the worker over gRPC."""
    async with AsyncExitStack() as stack:
        otlp = await stack.enter_async_context(otlp_receiver())
        fleet = await stack.enter_async_context(open_fleet(tmp_path_factory.mktemp("telemetry")))
        fleet.otlp, fleet.over_http = (
            otlp,
            {
                "OTEL_EXPORTER_OTLP_ENDPOINT": otlp.http_url,
                "OTEL_BSP_SCHEDULE_DELAY": 50,
                "OTEL_METRIC_EXPORT_INTERVAL": 200,
            },
        )
        over_grpc = fleet.over_http | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": otlp.grpc_url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }
        (app := fleet.folder / "traced.py").write_text(APP)
        await asyncio.gather(
            fleet.coordinator(**fleet.over_http, **small_model(fleet)),
            fleet.worker(app, queues="default", **over_grpc),
        )
        yield fleet
