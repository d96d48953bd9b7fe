"""Times loading an OpenAPI file, and calls to a loopback API and to an MCP server, in a worker."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import yaml
from aiohttp import web

from tests.rig.apis import load, mock_api, parameter
from tests.rig.fleet import open_fleet
from tests.rig.model import call
from tests.rig.observing import errors, run_step
from toolrail import OpenAPI

SERVER = Path(__file__).parents[1] / "tests" / "rig" / "mcp_server.py"
APP = """
from toolrail import MCP, Agent, OpenAPI, tool

@tool(effect="read")
async def own() -> int:
    return 1

agent = Agent(name="agent", tools=[own, OpenAPI({path!r}, {url!r}, include={include!r}),
                                   MCP(command={command!r}, include=["add"], reads=["add"])])
"""
CALLS = 30


def document(operations):
    """Half of them take a body of 20 fields, which refers to itself and to one other schema."""
    paths, schemas = {}, {"Tag": {"properties": {"name": {"type": "string"}}}}
    for n in range(operations // 2):
        itself = {"$ref": f"#/components/schemas/Thing{n}"}
        fields = {f"field{k}": {"type": "string", "description": f"Field {k}."} for k in range(18)}
        links = {"parent": itself, "tag": {"$ref": "#/components/schemas/Tag"}}
        schemas[f"Thing{n}"] = {"type": "object", "properties": fields | links}
        content = {"content": {"application/json": {"schema": itself}}}
        paths[f"/things{n}/{{id}}"] = {
            "parameters": [parameter("id", "path")],
            "get": {"operationId": f"get{n}", "responses": {"200": content}},
            "put": {"operationId": f"put{n}", "requestBody": content},
        }
    whole = {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}}
    return json.loads(json.dumps(whole))  # so that YAML writes no aliases


async def median_ms(client, made, count=CALLS):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        run = await run_step(client, made, tools=[made["name"]])
        times.append(time.perf_counter() - began)
        assert errors(run) == [None], run.calls
    return f"{statistics.median(times) * 1000:.0f} ms"


async def main(folder):
    for operations in (10, 10, 1000):  # the first pays for the imports
        (path := folder / "api.yaml").write_text(yaml.safe_dump(document(operations)))
        began = time.process_time()
        load(OpenAPI(path, "http://127.0.0.1:1"))
        seconds, size = time.process_time() - began, path.stat().st_size // 1000
        print(f"Loading {operations} operations, {size} kB of YAML: {seconds:.2f} s of CPU")

    async with open_fleet(folder) as fleet, mock_api() as api:
        await fleet.coordinator()
        client, command = fleet.client(), [sys.executable, "-P", str(SERVER), "stdio", "modern"]
        for include in (["get0", "put0"], None):
            app = APP.format(path=str(path), url=api.url, include=include, command=command)
            (folder / "app.py").write_text(app)
            worker = await fleet.worker(folder / "app.py")
            print(f"A run of one call, with {len(include) if include else operations} operations:")
            for made in (
                call("own"),
                call("get0", id=1),
                call("put0", id=1),
                call("add", a=1, ctx=2),
            ):
                print(f"  {made['name']}: {await median_ms(client, made)}")
            if include:
                rows = json.dumps([{"id": n, "price": n / 4, "name": "a"} for n in range(150_000)])
                api.answers = [web.json_response(text=rows) for _ in range(3)]
                large = await median_ms(client, call("get0", id=1), 3)
                print(f"  get0, for {len(rows) / 1e6:.1f} MB of JSON: {large}")
            worker.signal(15)
            await worker.exit_status()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary).chmod(0o755)
        asyncio.run(main(Path(temporary)))
