"""The whole of docker-compose.yml, started in the order of its dependencies."""

import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
import psutil

from tests.infra.adapters import JAEGER, adapters
from tests.infra.compose import AS_PID_1, Processes, services
from tests.rig.fleet import until
from tests.rig.model import scripted_model
from tests.rig.models import CPU_VARIABLES
from toolrail import AsyncClient
from toolrail_cli.stack.children import Child


@dataclass
class Deployment:
    processes: Processes
    client: AsyncClient
    models: Child | None

    def url(self, service):
        return f"http://{_published(self.processes.services[service])}"

    async def worker(self, **options):
        worker = self.processes.start("worker", before=AS_PID_1, **options)
        await until(lambda: " serves " in worker.log.read_text() or worker.check(), 60)
        return worker

    async def span_paths(self, run):
        """From the root to each span of its trace in Jaeger, once none lacks its parent."""
        search = {
            "service": "toolrail-coordinator",
            "tags": json.dumps({"gen_ai.conversation.id": run.session_id}),
        }
        for trace in await get(f"{self.url('jaeger')}/api/traces", **search) or []:
            spans = {span["spanID"]: span for span in trace["spans"]}
            with suppress(KeyError):
                return {_path(span, spans) for span in spans.values()}
        return set()


async def get(url, **query):
    async with aiohttp.request("GET", url, params=query, raise_for_status=True) as response:
        return (await response.json())["data"]


@asynccontextmanager
async def open_deployment(env_file, *options):
    """All but the workers. Without the `gpu` profile, a scripted model stands for the user's."""
    interfaces = [name for name, status in psutil.net_if_stats().items() if status.isup]
    assert interfaces == ["lo"], "These listen on every address. Use `make test-deployment`."
    rendered = services(env_file, *options)
    settings = rendered["coordinator"]["environment"]
    async with AsyncExitStack() as stack:
        processes, models = Processes(rendered, env_file.parent, stack), None
        (mount,) = rendered["collector"]["volumes"]
        mount["source"] = await stack.enter_async_context(adapters(env_file.parent))
        processes.start("jaeger", command=JAEGER)
        processes.start("prometheus", before=["prometheus"])
        collector = processes.start("collector", before=["otelcol"])
        await until(lambda: "Everything is ready" in collector.log.read_text() or collector.check())
        await processes.healthy("redis", processes.start("redis"))
        await processes.healthy("postgres", processes.start_postgres())
        processes.start("migrate").finish()
        if "models" in rendered:
            models = processes.start("models", env=CPU_VARIABLES | {"TOOLRAIL_GPUS": "0"})
            await processes.healthy("models", models, seconds=600)
        else:
            port = urlsplit(settings["TOOLRAIL_MODEL_URL"]).port
            await stack.enter_async_context(scripted_model(port))
        await processes.healthy("coordinator", processes.start("coordinator"))
        await processes.healthy("gateway", processes.start("gateway"))
        address = _published(rendered["coordinator"])
        async with AsyncClient(address, api_key=settings["TOOLRAIL_API_KEY"]) as client:
            yield Deployment(processes, client, models)


def _published(service):
    (port,) = service["ports"]
    return f"{port['host_ip']}:{port['target']}"


def _path(span, spans):
    parents = [_path(spans[each["spanID"]], spans) for each in span["references"]]
    return " > ".join([*parents, span["operationName"].rpartition("/")[2]])
