"""A loopback API that records its requests, and small OpenAPI files."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDictProxy

from toolrail import Agent
from toolrail.apps import Members
from toolrail.testing import AsyncLocalSession, call
from toolrail_worker.runner.app import app_of


@dataclass
class Received:
    method: str
    target: str
    """The path and the query, as they were on the wire."""
    headers: CIMultiDictProxy
    body: bytes


class MockApi:
    def __init__(self):
        self.url, self.received = "", []
        self.answers = []
        """For the next requests: responses, or async functions from a request to one."""

    async def handle(self, request):
        body = await request.read()
        self.received.append(Received(request.method, request.raw_path, request.headers, body))
        answer = self.answers.pop(0) if self.answers else web.json_response({"ok": True})
        return await answer(request) if callable(answer) else answer


async def hang_up(request):
    request.transport.close()
    await asyncio.sleep(60)


@asynccontextmanager
async def mock_api():
    api = MockApi()
    runner = web.ServerRunner(
        web.Server(api.handle, handler_cancellation=True), shutdown_timeout=0.1
    )
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    api.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield api
    finally:
        await runner.cleanup()


def write_document(folder, paths, version="3.1.0", **more):
    path = folder / "api.json"
    path.write_text(json.dumps({"openapi": version, "paths": paths} | more))
    return path


def parameter(name, location, **more):
    return {"name": name, "in": location, "schema": {}} | more


def load(*connectors):
    return app_of("test", Members("The test", connectors))


async def call_once(connector, name, /, **arguments):
    """The call as the model would make it, and the session that holds its files."""
    async with AsyncLocalSession(
        Agent(name="a", tools=[connector], max_tools_shown=None)
    ) as session:
        run = await session.run("Go.", [call(name, **arguments), "Done."])
    return run.calls[0], session
