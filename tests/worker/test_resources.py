import asyncio
from types import SimpleNamespace

import pytest

from tests.rig.fleet import open_fleet, until
from tests.rig.model import call, script
from tests.rig.observing import errors, results, run_step, start_step
from toolrail.v1 import catalog_pb2 as pb
from toolrail_worker.frames import Lane
from toolrail_worker.pools import Pools


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    async with open_fleet(tmp_path_factory.mktemp("heavy")) as fleet:
        app = "tests.worker.heavy_app"
        await fleet.start(app=app, memory_limit_mb=140, processes=3, worker_wait_seconds=2)
        yield fleet


@pytest.fixture(scope="module")
def client(fleet):
    return fleet.client()


async def until_held_up(client, tool, kind):
    async def kinds():
        (worker,) = (await client.get_catalog()).versions[0].workers
        return [each.kind for each in worker.holdups if tool in each.tools] == [kind]

    await until(kinds)


async def test_a_call_waits_out_a_slow_load_and_a_broken_resource_fails_only_its_tool(
    fleet, client
):
    waiting = await client.start("agent", script([call("predict")] * 2))
    light = await run_step(client, call("read", label="a"), call("sync_read", label="b"))
    assert results(light) == ["a", "b"]

    # This one uses up the whole wait for a worker, which is also longer than predict's timeout.
    (failed,) = (await run_step(client, call("query"))).calls
    assert failed.error == "unavailable" and "resource database failed to open" in failed.message
    assert "hunter2" not in failed.message
    await fleet.workers[0].says("resource database: OSError: no route to hunter2 (")
    assert await fleet.redis_command("KEYS", "toolrail.default.predict.*"), "nobody took it"
    assert len(fleet.journal(opening="model")) == 1

    for name in ("loaded", "routed"):
        (fleet.folder / name).touch()
    assert results(await client.wait(waiting.session_id)) == ["weights"] * 2
    await fleet.workers[0].says("Opened database")
    assert results(await run_step(client, call("query"))) == ["rows"]

    opened = [(e["pid"], e["opening"]) for e in fleet.journal() if "opening" in e]
    assert len(opened) == len(dict(opened)), "no process opened two resources, or one twice"
    assert dict(opened).keys().isdisjoint(e["pid"] for e in fleet.journal(what="start"))


async def test_a_process_that_dies_is_replaced_while_calls_wait(fleet, client):
    (fleet.folder / "loaded").touch()
    assert results(await run_step(client, call("predict"))) == ["weights"]
    (fleet.folder / "loaded").unlink()
    await asyncio.gather(
        *[client.start("agent", script([call("predict", die=True)])) for _ in "123"]
    )
    await until_held_up(client, "predict", pb.HOLDUP_KIND_OPENING)
    waiting = await client.start("agent", script([call("predict")]))
    (fleet.folder / "loaded").touch()
    assert results(await client.wait(waiting.session_id)) == ["weights"]


async def test_a_resource_past_the_memory_limit_names_the_setting_and_is_left_alone(fleet, client):
    await until_held_up(client, "search", pb.HOLDUP_KIND_TOO_LARGE)
    run = await run_step(client, call("search"))
    assert errors(run) == ["unavailable"] and "--memory-limit-mb" in run.calls[0].message
    assert "resource giant takes its process past" in fleet.workers[0].log
    assert len(fleet.journal(opening="giant")) == 1 and not fleet.journal(session=run.session_id)


async def test_the_number_of_processes_holds_across_pools(fleet, client):
    (fleet.folder / "loaded").touch()
    assert not any(errors(await run_step(client, *[call("predict")] * 8)))
    blockers = [call("sync_read", label=each, until="go") for each in "abc"]
    await start_step(fleet, client, *blockers)
    assert errors(await run_step(client, call("predict"))) == ["unavailable"]
    (fleet.folder / "go").touch()
    assert results(await run_step(client, call("predict"))) == ["weights"]


async def test_a_resource_that_was_not_foreseen_opens_when_it_is_asked_for(fleet, client):
    names = ["feed", "table", "feed"]
    for tool, end in [("fetch", " 1"), ("sync_fetch", "")]:
        run = await run_step(client, *[call(tool, name=name) for name in names])
        assert results(run) == [each + end for each in ("news", "cells", "news")]
    pids = [each["pid"] for each in fleet.journal(opening="feed")]
    assert len(pids) == len(set(pids))
    await fleet.workers[0].says("The resource feed is opening within a call's timeout")


@pytest.mark.parametrize(
    ("megabytes", "chosen", "most"), [(0, None, 16), (300, None, 6), (5000, None, 1), (5000, 2, 2)]
)
def test_a_large_resource_gets_few_processes_unless_their_number_is_set(megabytes, chosen, most):
    pools = Pools(SimpleNamespace(needs=[], app=SimpleNamespace(tools=[])), [], chosen)
    assert pools.most_runners(Lane.ISOLATED, megabytes * 2**20) == most
