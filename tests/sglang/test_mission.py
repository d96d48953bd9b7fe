"""Everything for real: client, coordinator, Ray Serve, two SGLang engines, workers and Postgres."""

import asyncio
import itertools
import signal
from contextlib import aclosing
from pathlib import Path

import aiohttp
import pytest

from tests.rig.fleet import is_alive, open_fleet, until
from tests.rig.models import MODEL_KEY, SGLANG, open_models
from tests.rig.notes import unique_note
from tests.rig.observing import kinds

pytestmark = pytest.mark.timeout(900)
APP = Path(__file__).with_name("app.py")


@pytest.fixture(scope="module")
async def models(tmp_path_factory):
    async with open_models(tmp_path_factory.mktemp("models"), **SGLANG, min_replicas=2) as models:
        yield models


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory, models):
    async with open_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        await fleet.start(app=APP, model_url=models.url, model_api_key=MODEL_KEY)
        yield fleet


@pytest.fixture(scope="module")
def client(fleet):
    return fleet.client()


async def check(fleet, client, run):
    """Its calls fit the schema and ran once each, no request failed, and its replay is exact."""
    assert run.status == "completed" and run.calls, run
    for call in run.calls:
        assert (call.name, call.result) == ("shelve", "ok")
        assert call.arguments in ({"shelf_code": "QX-17"}, {"shelf_code": "ZK-42"})
    events = await client.events(run.session_id)
    assert len(fleet.journal(session=run.session_id)) == kinds(events).count("call_ended")
    assert "model_failed" not in kinds(events)
    assert not (await client.replay(run.session_id)).divergence
    return [event.model_replied.usage for event in events if event.HasField("model_replied")]


async def test_constrained_calls_run_and_later_steps_hit_the_cache(fleet, client, models):
    async with models.http.get(f"{models.url}/models") as response:
        assert (await response.json())["data"][0]["owned_by"] == "sglang"

    async def converse(seed):
        run = await client.run("clerk", unique_note(seed, 400))
        await check(fleet, client, run)
        run = await client.run("clerk", unique_note(seed, 4), session_id=run.session_id)
        return await check(fleet, client, run)

    shares = []
    for usages in await asyncio.gather(*map(converse, range(4))):
        assert usages[0].cached_tokens < usages[0].prompt_tokens / 2
        shares += [b.cached_tokens / a.prompt_tokens for a, b in itertools.pairwise(usages)]
    print(f"{len(shares)} later steps had at least {min(shares):.1%} of the last prompt cached.")
    assert len(shares) >= 12 and min(shares) >= 0.9


@pytest.mark.parametrize("headers", [{}, {"Authorization": f"Bearer {MODEL_KEY}"}])
async def test_an_engine_serves_only_its_replica(models, headers):
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    statuses = []
    async with aiohttp.ClientSession(headers=headers) as http:
        for port in models.engines():
            for route in ("v1/chat/completions", "flush_cache"):
                async with http.post(f"http://127.0.0.1:{port}/{route}", json=body) as response:
                    statuses.append(response.status)
    assert statuses == [401] * 4


async def test_changing_replicas_and_workers_under_load_loses_nothing(fleet, client, models):
    runs, changing = [], True

    async def load():
        while changing and len(runs) < 500:
            runs.append(await client.run("clerk", unique_note(0, 4)))

    async def more_runs():
        wanted = len(runs) + 2
        await until(lambda: len(runs) >= wanted, 120)

    loading = asyncio.gather(load(), load())
    try:
        await fleet.worker(APP)
        await models.scale(1)
        await more_runs()
        fleet.workers[0].signal(signal.SIGTERM)
        assert await fleet.workers[0].exit_status(60) == 0
        await until(lambda: len(models.engines()) == 1, 120)
        await models.scale(2)
        await more_runs()
    finally:
        changing = False
        await loading
    for run in runs:
        await check(fleet, client, run)
    print(f"{len(runs)} runs completed while the counts changed.")
    assert len(models.engines()) == 2


async def test_killing_a_replica_mid_reply_does_not_fail_the_run(client, models):
    await models.settled(2, seconds=300)
    run = await client.start("talker", "Describe the sea in three sentences.")
    async with aclosing(client.watch(run.session_id)) as events:
        await anext(event async for event in events if event.HasField("text_delta"))
    engine = await until(lambda: busy_engine(models))
    tree = [engine.pid, *(each.pid for each in engine.children(recursive=True))]
    engine.parent().kill()

    run = await client.wait(run.session_id)
    assert run.status == "completed" and run.output, run
    assert "model_failed" in kinds(await client.events(run.session_id))
    assert not (await client.replay(run.session_id)).divergence
    assert len(tree) > 1 and not any(map(is_alive, tree))


async def busy_engine(models):
    """The one that uses far more CPU, if either does. A health check costs an engine one token."""
    engines = list(models.engines().values())

    def cpu_seconds(engine):
        return sum(each.cpu_times().user for each in engine.children(recursive=True))

    before = {each: cpu_seconds(each) for each in engines}
    await asyncio.sleep(0.3)
    used = {each: cpu_seconds(each) - before[each] for each in engines}
    idle, busy = sorted(engines, key=used.get)
    return busy if used[busy] > 0.05 + 3 * used[idle] else None
