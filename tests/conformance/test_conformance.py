"""The MCP project's conformance suite, against the gateway of a coordinator with no model."""

import asyncio
import json
import re
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.rig.console import gateway
from tests.rig.fleet import KEY, open_fleet

SCENARIOS = [
    *("server-initialize", "ping", "server-sse-multiple-streams", "dns-rebinding-protection"),
    *("tools-list", "json-schema-2020-12", "tools-call-simple-text", "tools-call-error"),
    *("tools-call-image", "tools-call-audio", "tools-call-embedded-resource"),
    *("tools-call-mixed-content", "tools-call-with-progress"),
]
NOT_OFFERED = re.compile("logging|completion|resources|prompts|sampling|elicitation|sse-polling")


@pytest.fixture(scope="module")
async def url(tmp_path_factory):
    """The suite cannot send a key, so a relay adds one, and changes nothing else."""

    async def relay(request):
        headers = {**request.headers, "Authorization": f"Bearer {KEY}"}
        asking = http.request(
            request.method, f"{ours}/mcp", headers=headers, data=await request.read()
        )
        async with asking as answer:
            response = web.StreamResponse(status=answer.status, headers=answer.headers)
            await response.prepare(request)
            async for data in answer.content.iter_any():
                await response.write(data)
        return response

    async with open_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        await fleet.start(app=Path(__file__).with_name("conformance_app.py"), model_url="none")
        async with gateway(fleet.coordinators[0].address) as ours, aiohttp.ClientSession() as http:
            runner = web.ServerRunner(web.Server(relay, handler_cancellation=True))
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
            await runner.cleanup()


async def conformance(*arguments):
    process = await asyncio.create_subprocess_exec(
        "conformance", *arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    return output


async def test_every_scenario_is_run_or_needs_what_we_do_not_offer():
    listed = re.findall(r"- (\S+) \[", await conformance("list", "--server"))
    assert {each for each in listed if not NOT_OFFERED.search(each)} == set(SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_scenario(url, scenario, tmp_path):
    await conformance("server", "--url", url, "--scenario", scenario, "--output-dir", tmp_path)
    (report,) = tmp_path.rglob("checks.json")
    checks = json.loads(report.read_text())
    assert {each["status"] for each in checks} - {"INFO"} == {"SUCCESS"}, checks
