"""Real Ray Serve in front of two scripted engines, with nothing broken."""

import asyncio
import json
import time

import aiohttp
import pytest

from tests.rig.engine import DONE, MODELS, journal, scripted_settings, stream
from tests.rig.fleet import until
from tests.rig.models import MODEL_KEY, open_models

AT_ONCE = 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("endpoint")


@pytest.fixture(scope="module")
async def models(folder):
    settings = scripted_settings(folder) | {"min_replicas": 2, "replica_requests": AT_ONCE}
    async with open_models(folder, **settings) as models:
        yield models


def engines_of(folder, label):
    return [each["pid"] for each in journal(folder, what="request", label=label)]


@pytest.mark.parametrize("key", [None, "Bearer wrong", "Bearer ", f"Basic {MODEL_KEY}", "Bearer é"])
async def test_a_request_needs_the_key(models, folder, key):
    async with aiohttp.ClientSession(headers={"Authorization": key} if key else {}) as http:
        listing = await http.get(f"{models.url}/models")
        reply = await http.post(f"{models.url}/chat/completions", json={"label": "keyless"})
    assert (listing.status, reply.status) == (401, 401)
    assert not engines_of(folder, "keyless")


async def test_only_the_two_routes_are_open(models):
    async with models.http.get(f"{models.url}/models") as response:
        assert await response.read() == MODELS
    async with models.http.get(models.url.replace("/v1", "/flush_cache")) as response:
        assert response.status == 404


async def test_bytes_and_the_trace_pass_through(models, folder):
    body = '{ "label":"bytes", "chunks":500,"pause":0.001, "text":"%s"}' % ("é" * 2**20)
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    url, headers = f"{models.url}/chat/completions", {"traceparent": trace}
    async with models.http.post(url, data=body, headers=headers) as response:
        assert response.content_type == "text/event-stream"
        assert await response.read() == stream(500)
    (request,) = journal(folder, what="request", label="bytes")
    assert request["body"] == body and request["headers"]["traceparent"] == trace


async def test_an_engine_gets_its_own_key_and_not_the_clients(models, folder):
    await models.ask(label="keyed")
    (request,) = journal(folder, what="request", label="keyed")
    (start,) = journal(folder, what="start", pid=request["pid"])
    assert request["headers"]["Authorization"] == f"Bearer {start['argv'][-1]}"
    assert MODEL_KEY not in json.dumps(request)


async def test_a_refusal_passes_through(models):
    async with models.post(status=400) as response:
        assert (response.status, await response.json()) == (400, {"message": "scripted refusal"})


async def test_chunks_are_gathered_but_never_held_back(models, folder):
    wanted, pieces = stream(200).removesuffix(DONE), []
    started = time.monotonic()
    async with models.post(chunks=200, pause=0.005, until="all read") as response:
        while b"".join(pieces) != wanted:
            pieces.append(await asyncio.wait_for(response.content.readany(), 5))
        assert 3 < len(pieces) < (time.monotonic() - started) / 0.1 + 6
        (folder / "all read").touch()
        assert await response.read() == DONE


async def test_a_session_sticks_to_one_replica(models, folder):
    sessions = [f"session-{number}" for number in range(24)]
    for session in sessions * 5:
        await models.ask(session, label=session)
    used = [set(engines_of(folder, session)) for session in sessions]
    assert {len(each) for each in used} == {1} and len(set.union(*used)) == 2


async def test_a_full_replica_spills_and_then_requests_queue(models, folder):
    await models.ask("busy", label="home")
    asks = [models.ask("busy", label="spill", until="spilt") for _ in range(2 * AT_ONCE + 1)]
    replies = asyncio.gather(*asks)
    await until(lambda: len(engines_of(folder, "spill")) == 2 * AT_ONCE)
    assert engines_of(folder, "spill").count(*engines_of(folder, "home")) == AT_ONCE
    (folder / "spilt").touch()
    assert set(await replies) == {stream(1)}


@pytest.mark.parametrize("script", [{"before": "never"}, {"until": "never"}, {"pause": 0.01}])
async def test_a_disconnect_aborts_generation(models, folder, script):
    label, chunks = json.dumps(script), 3000 if "pause" in script else 1
    asking = asyncio.create_task(models.ask(label=label, chunks=chunks, **script))
    await until(lambda: engines_of(folder, label))
    asking.cancel()
    await until(lambda: journal(folder, what="abort", label=label), 3)
