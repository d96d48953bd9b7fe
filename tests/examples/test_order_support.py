import json

from tests.rig.model import call, script
from tests.rig.observing import errors, run_step


async def test_the_shops_rules_hold(own_fleet, monkeypatch):
    monkeypatch.setenv("ORDERS_DATABASE", str(own_fleet.folder / "orders.sqlite3"))
    await own_fleet.start(app="toolrail_examples.order_support")
    client = own_fleet.client()

    refunds = [("A17", 60), ("A17", 60), ("A17", 0.001), ("A17", -5), ("C55", 1), ("D08", 1)]
    calls = [call("refund_order", order_id=order, amount=amount) for order, amount in refunds]
    steps = calls, [call("refund_order", order_id="B42", amount=50), call("list_orders")]
    run = await client.run("support", script(*steps), user="c-17")
    (pending,) = run.pending  # 50 dollars more would pass the session's limit
    assert pending.message == "Refund 50.00 dollars for order B42 (Espresso machine)."
    await client.approve(pending, by="supervisor")
    run = await client.wait(run.session_id)
    assert errors(run) == [
        *(None, "refund_too_large", "not_whole_cents", "invalid_arguments", "never_charged"),
        *("order_not_found", None, None),
    ]
    orders = {each["order_id"]: each["refunded"] for each in json.loads(run.calls[-1].result)}
    assert orders == {"A17": "60.00", "B42": "50.00", "C55": "0.00"}

    run = await run_step(client, call("get_order", order_id="A17"), agent="support")
    assert errors(run) == ["not_signed_in"]
