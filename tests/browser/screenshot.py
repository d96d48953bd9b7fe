"""Takes the README's picture: real runs of the example app, with a scripted model."""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.browser.chromium import chromium, log_in
from tests.rig.console import gateway
from tests.rig.fleet import open_fleet
from tests.rig.model import call

INPUT = "Where are my orders A17, B42 and B24? If the espresso machine is late, I want half back."
STEPS = [
    {"calls": [call("get_order", order_id=each) for each in ("A17", "B42", "B24")]},
    {
        "text": "The espresso machine is delayed, so I will refund half of its price.",
        "calls": [call("refund_order", order_id="B42", amount=124.5)],
    },
]


def reply(request):
    step = sum(message["role"] == "assistant" for message in request["messages"])
    return STEPS[step] | {"prompt_tokens": len(str(request)) // 4}


async def take(folder, path):
    async with open_fleet(folder) as fleet:
        await fleet.start(app="toolrail_examples.order_support", ORDERS_DATABASE=folder / "orders")
        fleet.model.players[INPUT] = reply
        for _ in range(2):  # the first starts the worker's processes
            run = await fleet.client().run("support", INPUT, user="c-17")
        async with gateway(fleet.coordinators[0].address) as url, chromium() as browser:
            page = await browser.new_page(viewport={"width": 1200, "height": 900})
            await page.goto(f"{url}/sessions/{run.session_id}")
            await log_in(page, name="support desk")
            await page.get_by_role("button", name="Approve").wait_for()
            await page.screenshot(path=path, animations="disabled")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(take(Path(folder), sys.argv[1]))
