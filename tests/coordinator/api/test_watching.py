import asyncio

import psutil
import pytest

from tests.rig.model import call, script
from tests.rig.observing import kinds, refusal, run_step

TEXT = "Größe 世界 🎉 " * 6


@pytest.mark.parametrize("through", [0, 1], ids=["owner", "other coordinator"])
async def test_deltas_come_live_and_add_up_to_the_reply(fleet, client, through):
    gate, events = f"watched through {through}", []
    text = script([call("read", label="a")], text=TEXT, pause=0.05, until=gate)
    run = await client.start("agent", text)
    async for event in fleet.client(fleet.coordinators[through]).watch(run.session_id):
        events.append(event)
        if kinds(events).count("model_requested") == 2:
            fleet.model.gates[gate].set()
    deltas = [each.text_delta for each in events if not each.number]
    assert len(deltas) > 2 and "".join(each.text for each in deltas) == TEXT
    assert kinds(events[-len(deltas) - 3 :]) == [
        *("model_requested", *["text_delta"] * len(deltas), "model_replied", "run_ended")
    ]
    assert [each for each in events if each.number] == await client.events(run.session_id)


async def test_deltas_of_a_reply_that_breaks_off_are_withdrawn(client):
    run = await client.start("agent", script(text=TEXT, pause=0.02, faults=["break"]))
    shown = ""
    async for event in client.watch(run.session_id):
        shown = "" if event.HasField("model_failed") else shown + event.text_delta.text
    assert shown == TEXT


async def test_a_watch_resumes_from_any_number(client):
    run = await run_step(client, call("read", label="a"))
    log = await client.events(run.session_id)
    for after in range(len(log) + 1):
        assert [each async for each in client.watch(run.session_id, after=after)] == log[after:]
    error = await refusal(anext(client.watch(run.session_id, after=len(log) + 1)))
    assert error.status == "OUT_OF_RANGE"


async def test_a_follower_stays_for_later_runs(client, other_client):
    run = await client.run("agent", "one")
    events = client.watch(run.session_id, follow=True)
    seen = [await anext(events)]
    for through, text in [(other_client, "two"), (client, "three")]:
        await through.run("agent", text, session_id=run.session_id)
    while kinds(seen).count("run_ended") < 3:
        seen.append(await anext(events))
    await events.aclose()
    assert [each for each in seen if each.number] == await client.events(run.session_id)


async def test_watchers_that_do_not_read_hold_up_nothing_and_queue_nothing(fleet, client):
    steps = [[call("repeat", text="x", times=2**20 + n)] for n in range(12)]
    run = await client.start(
        "agent", script({"calls": steps[0], "until": "idle"}, *steps, text="ok")
    )
    watchers = [fleet.client(fleet.coordinators[0]).watch(run.session_id) for _ in range(30)]
    await asyncio.gather(*map(anext, watchers))
    coordinator = psutil.Process(fleet.coordinators[0].pid)
    before = coordinator.memory_info().rss
    fleet.model.gates["idle"].set()

    assert (await client.wait(run.session_id)).output == "ok"
    assert coordinator.memory_info().rss - before < 250 * 2**20  # queues would hold 390 MiB
    numbers = [each.number async for each in watchers[0] if each.number]
    assert numbers == list(range(2, len(await client.events(run.session_id)) + 1))
    await asyncio.gather(*(each.aclose() for each in watchers))
    del fleet.model.requests[run.session_id]
