"""The contract that the worker relies on Celery and Kombu to keep, against real Redis."""

import base64
import json

from celery import Celery

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import results, run_step, start_step
from toolrail.transport import TASK
from toolrail.v1.transport_pb2 import Delivery
from toolrail_coordinator.dispatch.queues import celery_message
from toolrail_worker.intake import broker_settings


async def test_our_message_is_one_that_celerys_own_producer_would_send(fleet):
    delivery = Delivery(tool="t")
    with Celery(set_as_current=False, fixups=[]) as app:
        app.conf.update(broker_settings(fleet.redis.url))
        argument = base64.b64encode(delivery.SerializeToString()).decode()
        app.send_task(TASK, [argument], queue="contract", task_id="1")
    theirs = json.loads(await fleet.redis_command("RPOP", "contract"))
    ours = json.loads(celery_message("contract", "1", delivery))
    assert json.loads(ours["body"])[:2] == json.loads(base64.b64decode(theirs["body"]))[:2]
    assert ours["headers"].items() <= theirs["headers"].items()
    assert ours["properties"]["delivery_info"] == theirs["properties"]["delivery_info"]


async def test_a_full_lane_leaves_its_messages_in_redis_while_the_other_goes_on(own_fleet):
    fleet = own_fleet
    await fleet.start(processes=1)
    client = fleet.client()
    await start_step(fleet, client, call("sync_read", label="blocker", until="go"))
    waiting = await client.start("agent", script([call("sync_read", label="waiting")]))
    (queue,) = await until(lambda: fleet.redis_command("KEYS", "toolrail.default.sync_read.*"))
    assert results(await run_step(client, call("read", label="shared"))) == ["shared"]
    assert await fleet.redis_command("LLEN", queue) == 1
    assert not await fleet.redis_command("KEYS", "unacked*")

    (fleet.folder / "go").touch()
    assert results(await client.wait(waiting.session_id)) == ["waiting"]


async def test_a_message_that_is_no_delivery_is_dropped_and_the_next_is_taken(own_fleet):
    fleet = own_fleet
    await fleet.start(processes=1)
    client = fleet.client()
    await start_step(fleet, client, call("sync_read", label="blocker", until="go"))
    await client.start("agent", script([call("sync_read", label="waiting")]))
    (queue,) = await until(lambda: fleet.redis_command("KEYS", "toolrail.default.sync_read.*"))
    stray = json.loads(celery_message(queue.decode(), "1", Delivery(tool="no_such_tool")))
    for body in (stray["body"], '[["/w=="],{},{}]', "[[],{},{}]", "7", "{"):
        await fleet.redis_command("RPUSH", queue, json.dumps(stray | {"body": body}))
    (fleet.folder / "go").touch()
    assert results(await run_step(client, call("sync_read", label="next"))) == ["next"]


def test_a_redis_url_keeps_its_login_database_and_certificate_check():
    settings = broker_settings("rediss://me:p%40ss@cache.example:7000/3")
    assert settings["broker_url"] == "redis://me:p%40ss@cache.example:7000/3"
    assert settings["broker_use_ssl"]["ssl_cert_reqs"].name == "CERT_REQUIRED"


MANY_TOOLS = """
from toolrail import Tool

async def answer():
    return "ran"

for number in range(250):
    globals()[f"t{number}"] = Tool(
        name=f"t{number}", description="Runs.", parameters={"type": "object"},
        function=answer, effect="read",
    )
"""


async def test_each_of_many_queues_is_taken_from_before_and_after_a_reconnection(own_fleet):
    fleet = own_fleet
    (app := fleet.folder / "many.py").write_text(MANY_TOOLS)
    await fleet.start(app=str(app))
    calls = [
        {"id": f"c{n}", "type": "function", "function": {"name": f"t{n}", "arguments": "{}"}}
        for n in range(250)
    ]
    for _ in range(2):
        batch = await fleet.client().execute(calls, tools=["*"])
        assert [each.result for each in batch.calls] == ["ran"] * 250
        fleet.stop_redis()
        fleet.start_redis()
