import asyncio
import json

import pytest

from tests.rig import app
from tests.rig.fleet import is_alive, open_fleet, until
from tests.rig.model import call, script
from tests.rig.observing import errors, results, run_step, start_step

BYSTANDERS = 500


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    async with open_fleet(tmp_path_factory.mktemp("hazards")) as fleet:
        await fleet.start(memory_limit_mb=400)
        yield fleet


@pytest.fixture(scope="module")
def client(fleet):
    return fleet.client()


def expected_error(name):
    lane, _, how = name.partition("_")
    if how == "unserialisable":
        return "invalid_output"
    if lane == "write":
        return "outcome_unknown"
    return "timeout" if how in app.SLOW + app.SLOW_IF_ASYNC else "crashed"


async def misbehave_among_bystanders(fleet, client, names):
    """Each tool beside three healthy siblings, while other sessions' shared calls are running."""
    gate = names[0]
    text = script([call("idle", label=gate, until=gate)])
    others = await asyncio.gather(*(client.start("bystander", text) for _ in range(BYSTANDERS)))
    await until(lambda: len(fleet.journal(label=gate)) >= BYSTANDERS)
    siblings = [
        call("sibling", label="a", seconds=0.6),
        call("sync_sibling", label="b", seconds=0.6),
        call("sibling", label="c"),
    ]
    runs = await asyncio.gather(
        *(run_step(client, call(name), *siblings, agent="reckless") for name in names)
    )
    for name, run in zip(names, runs, strict=True):
        assert errors(run) == [expected_error(name), None, None, None], name
        if name.startswith("write"):
            assert len(fleet.journal(session=run.session_id, label=name[6:])) == 1
        if run.calls[0].error != "invalid_output" and name != "shared_sys_exit":
            traces = fleet.journal(session=run.session_id)
            pids = [each["pid"] for each in traces if each.get("label") not in ("a", "b", "c")]
            assert pids and not any(map(is_alive, pids)), name

    (fleet.folder / gate).touch()
    for run in await asyncio.gather(*(client.wait(each.session_id) for each in others)):
        assert results(run) == [gate]


@pytest.mark.parametrize("lane", ["isolated", "write"])
async def test_an_isolated_calls_misbehaviour_stays_its_own(fleet, client, lane):
    names = [each.name for each in app.HAZARDS if each.name.startswith(lane)]
    await misbehave_among_bystanders(fleet, client, names)
    assert len(fleet.journal(label=names[0], what="start")) == BYSTANDERS


@pytest.mark.slow
@pytest.mark.parametrize("name", [each.name for each in app.HAZARDS if "shared" in each.name])
async def test_a_shared_calls_misbehaviour_costs_no_other_call_its_result(fleet, client, name):
    await misbehave_among_bystanders(fleet, client, [name])


async def test_a_tool_that_harmed_the_shared_process_runs_isolated_from_then_on(fleet, client):
    await run_step(client, call("shared_block"), agent="reckless")
    calls = call("shared_block"), call("sibling", label="a", seconds=1)
    run = await run_step(client, *calls, agent="reckless")
    assert errors(run) == ["timeout", None]
    assert [len(each.proto.attempts) for each in run.calls] == [1, 1]
    assert "'shared_block' blocked" in fleet.workers[0].log
    assert "'idle'" not in fleet.workers[0].log


async def test_a_timeout_that_unwinds_cleanly_leaves_the_shared_process_alone(client):
    steps = [call("describe_shared")], [call("short_read", label="a", seconds=9)]
    before, _, after = results(await client.run("agent", script(*steps, steps[0])))
    assert json.loads(before)["pid"] == json.loads(after)["pid"]


@pytest.mark.parametrize(
    ("tool", "how"),
    [("async_hang", "subprocess"), *(("sync_hang", how) for how in app.SLOW)],
)
async def test_a_cancel_kills(fleet, client, tool, how):
    run = await start_step(fleet, client, call(tool, how=how))
    if how == "subprocess":
        await until(lambda: len(fleet.journal(session=run.session_id)) == 3)
    assert (await client.cancel(run)).calls[0].error == "cancelled"
    pids = [each["pid"] for each in fleet.journal(session=run.session_id)]
    await until(lambda: not any(map(is_alive, pids)), 10)


@pytest.mark.parametrize("tool", ["describe_shared", "describe_isolated"])
async def test_a_tool_gets_its_context_and_its_processs_own_resources(client, tool):
    text = script([call(tool)], [call(tool)])
    run = await client.run("agent", text, user="u-1", context={"token": "abc"})
    first, second = map(json.loads, results(run))
    assert (first["session"], first["user"], first["values"]) == (
        run.session_id,
        "u-1",
        {"token": 3},
    )
    assert 25 < first["seconds_left"] <= 30
    assert first["resource_is_ours"] and second["resource_is_ours"]
    assert second["pid"] != first["pid"] or second["calls_here"] == first["calls_here"] + 1
    assert first["settings"] == []
