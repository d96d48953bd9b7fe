import asyncio
import json
import signal

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import refusal
from toolrail import RequestError

pytestmark = pytest.mark.slow

BATCH = [{"type": "tool_use", "id": "1", "name": "echo", "input": {"value": 1}}]
REQUEST_TOKENS = 18


@pytest.fixture(scope="module")
async def tenants(fleet):
    """A tenant of its own, with a client of each coordinator."""
    key = await fleet.key("admin", tenant="rationed")
    worker = await fleet.worker(api_key=key, processes=1)
    yield [fleet.client(each, api_key=key) for each in fleet.coordinators]
    fleet.workers.remove(worker)
    worker.signal(signal.SIGKILL, whole_tree=True)


async def set_quota(operator, tenants, **quota):
    await operator.set_quota(tenant="rationed", clear=True, **quota)
    for each in tenants:
        await each.get_quota()  # which refreshes that coordinator


async def test_runs_at_once_are_counted_exactly_across_coordinators(fleet, client, tenants):
    one, two = tenants
    await set_quota(client, tenants, runs=3)
    ended = await one.run("agent", "Hello.")
    waiting = await one.run("agent", script([call("guarded_write", label="a")]))
    held = script([call("hand", task=script(text="Done.", until="rationed"))])
    starts = [tenants[n % 2].start("boss", held, request_id=f"r{n}") for n in range(12)]
    answers = await asyncio.gather(*starts, return_exceptions=True)
    runs = {f"r{n}": each for n, each in enumerate(answers) if not isinstance(each, RequestError)}
    assert len(runs) == (await two.get_quota()).runs == 3

    for refused in (
        two.start("agent", "More.", session_id=ended.session_id),
        two.fork(ended.session_id, at=0),
        two.execute(BATCH, tools=["echo"]),
        two.what_if(ended.session_id),
        two.try_case("agent", "Hello.", []),
    ):
        error = await refusal(refused)
        assert error.status == "RESOURCE_EXHAUSTED" and "quota of 3 runs" in str(error)

    # None of these is one more run.
    request_id, run = next(iter(runs.items()))
    assert (await two.start("boss", held, request_id=request_id)).id == run.id
    assert (await two.start("boss", "And this.", session_id=run.session_id)).id == run.id
    await two.approve(waiting.pending[0], by="ann")
    assert (await two.wait(waiting.session_id)).status == "completed"
    assert (await client.run("agent", "Another tenant.")).status == "completed"

    fleet.model.gates["rationed"].set()
    for each in runs.values():
        assert (await one.wait(each.session_id)).status == "completed"
    assert (await two.run("agent", "Hello.")).status == "completed"
    assert not await fleet.sql("SELECT FROM places")


async def test_tokens_run_out_between_steps_and_come_back_with_the_period(fleet, client, tenants):
    one, two = tenants
    await set_quota(client, tenants, tokens=9 * REQUEST_TOKENS)
    parent = await one.run("boss", script([call("hand", task="Hello.")]))
    await one.what_if(parent.session_id, ask="always")
    await one.what_if(parent.session_id, ask="never")
    await one.wait((await one.fork(parent.session_id, at=1)).session_id)
    assert (await one.get_quota()).tokens == (3 + 2 + 0 + 1) * REQUEST_TOKENS

    run = await one.run("agent", script(*([call("write", label=f"{n}")] for n in range(5))))
    assert run.status == "failed" and "quota of 162 tokens a day" in run.reason
    assert [each.result for each in run.calls] == ["0", "1", "2"]

    async def is_counted_elsewhere():
        return (await two.get_quota()).tokens == 162

    await until(is_counted_elsewhere)
    assert (await refusal(two.start("agent", "Hello."))).status == "RESOURCE_EXHAUSTED"
    assert (await two.execute(BATCH, tools=["echo"])).calls[0].result == "1"

    await fleet.sql("UPDATE quotas SET counted_at = counted_at - interval '1 day'")
    assert (await two.get_quota()).tokens == 0
    assert (await two.run("agent", "Go on.", session_id=run.session_id)).status == "completed"

    tenant = (before := await two.get_quota()).tenant
    changed = await client.set_quota(tenant=tenant, tokens=999, clear=True)
    assert changed.tokens == before.tokens > 0
    assert (await client.set_quota(tenant=tenant, clear=True)).tokens == 0
    assert (await client.set_quota(tenant=tenant, tokens=999)).tokens == 0


async def test_a_tenant_cannot_lift_what_the_operator_set(fleet, client):
    own = fleet.client(api_key=await fleet.key("admin", tenant="thrifty"))
    assert not (await own.get_quota()).HasField("max_runs")
    assert (await own.set_quota(tokens=2**40, per="month")).period == "month"
    _, printed, _ = await fleet.toolrail("quotas", "set", "--tenant=thrifty", "--runs=0", "--json")
    assert json.loads(printed).items() >= {"max_runs": 0, "max_tokens": 2**40}.items()
    for refused in (own.set_quota(clear=True), own.get_quota(tenant="default")):
        assert (await refusal(refused)).status == "PERMISSION_DENIED"
    for bad in ({"runs": -1}, {"runs": 2**31}, {"tokens": 1.5}, {"per": "week"}):
        assert (
            await refusal(client.set_quota(tenant="thrifty", **bad))
        ).status == "INVALID_ARGUMENT"
    await client.set_quota(tenant="thrifty", clear=True)
    assert (await own.set_quota(runs=5)).max_runs == 5
