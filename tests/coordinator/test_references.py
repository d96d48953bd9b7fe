"""Passing values by reference, through the running system."""

import hashlib

from tests.rig.model import call, script
from tests.rig.observing import requests


def of(source):
    return {"value_from": source}


async def test_ten_megabytes_go_from_tool_to_tool_and_enter_no_prompt(fleet, client):
    steps = [call("dump", times=850_000)], [call("fingerprint", data=of("r1"))]
    before = await fleet.redis_bytes_received()
    run = await client.run("courier", script(*steps, text="Done."))
    assert await fleet.redis_bytes_received() - before < 300_000
    whole = ('a"\\\n\0世界 ' * 850_000).encode()
    assert len(whole) > 10**7
    assert run.calls[1].result == hashlib.sha256(whole).hexdigest()
    assert (run.calls[1].sources, run.calls[1].arguments) == ({"data": "r1"}, {"data": of("r1")})
    assert max(map(len, fleet.model.requests[run.session_id])) < 50_000
    query = "SELECT sum(length(body)) FROM events WHERE session_id = $1"
    assert (await fleet.sql(query, run.session_id))[0][0] < 1.01 * len(whole)
    assert not (await client.replay(run.session_id)).divergence


async def test_a_check_an_approval_and_a_key_all_see_the_value(fleet, client):
    charging = call("charge", order=of("r1/2/id"), card=of("memory/card"))
    run = await client.run("courier", script([call("orders")], [charging], text="Done."))
    (pending,) = run.pending
    order = 10**30 + 2
    assert pending.arguments == {"order": order, "card": "4111-secret"}
    assert (pending.message, pending.proto.call.keys) == (
        f"Charge order {order}.",
        [f"order:{order}"],
    )
    await client.approve(pending, by="ops")
    assert (await client.wait(run.session_id)).calls[1].result == f"{order} with 11"
    assert requests(fleet, run)[1]["messages"][-1]["content"].startswith("[r1]\n")
    assert not any(b"4111" in body for body in fleet.model.requests[run.session_id])
