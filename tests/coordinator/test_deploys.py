"""Rolling deploys under load. What ran is taken from the tools' own journal."""

import asyncio
import json
import signal
from collections import Counter
from itertools import count

import pytest

from tests.rig.fleet import until
from tests.rig.model import call
from toolrail.v1.event_pb2 import RUN_STATUS_COMPLETED

pytestmark = pytest.mark.slow

SHOP = """
import asyncio, json, os
from toolrail import Agent, Context, Tool

def make(name, **options):
    async def function(ctx: Context, **arguments):
        await asyncio.sleep(0.2)
        entry = dict(session=ctx.session_id, tool=name, key=ctx.idempotency_key)
        entry |= dict(arguments=arguments, code={code}, contract=made.spec.contract)
        with open(os.environ["JOURNAL"], "a") as journal:
            print(json.dumps(entry), file=journal)
        return "done"

    # It would run with either version's arguments, so only routing can keep them apart.
    parameters = dict(properties=dict({parameter}=dict(type="integer")), required=["{parameter}"])
    made = Tool(name=name, description="", parameters=parameters, function=function, **options)
    return made

tools = [make("look", effect="read"), make("pay"), make("refund", approval=True)]
shop = Agent(name="shop", tools=tools + [make("void", approval=True)] * {has_void})
"""
WORKERS, CUSTOMERS, WAITERS = 2, 4, 3


def play(request):
    """Call each tool that the input names until it succeeds, with the schema that is shown."""
    messages = request["messages"]
    wanted = next(each["content"] for each in messages if each["role"] == "user").split()
    shown = {each["function"]["name"]: each["function"]["parameters"] for each in request["tools"]}
    left = [
        name for name in wanted[sum(e["content"] == "done" for e in messages) :] if name in shown
    ]
    return (
        {"calls": [call(left[0], **{shown[left[0]]["required"][0]: 1})]} if left else {"text": "."}
    )


class Shop:
    def __init__(self, fleet):
        self.fleet, self.sessions, self._codes = fleet, [], count(1)
        fleet.model.players |= dict.fromkeys(["look pay", "refund", "void"], play)

    def write(self, parameter, has_void=True):
        code = next(self._codes)
        (app := self.fleet.folder / str(code) / "shop.py").parent.mkdir()
        app.write_text(SHOP.format(code=code, parameter=parameter, has_void=has_void))
        return app

    async def run(self, text):
        run = await self.client.run("shop", text)
        self.sessions.append(run.session_id)
        return run

    async def approve(self, run):
        await self.client.approve(run.pending[0], by="ops")
        return await self.client.wait(run.session_id)

    async def roll(self, app):
        """Replace the workers one by one, with runs finishing between every two steps."""
        stopping = asyncio.Event()

        async def customer():
            while not stopping.is_set():
                assert (await self.run("look pay")).status == "completed"

        async def some_runs():
            enough = len(self.sessions) + CUSTOMERS
            await until(lambda: len(self.sessions) >= enough)

        async with asyncio.TaskGroup() as customers:
            for _ in range(CUSTOMERS):
                customers.create_task(customer())
            for old in self.fleet.workers[-WORKERS:]:
                await some_runs()
                await self.fleet.worker(app)
                await some_runs()
                old.signal(signal.SIGTERM)
                assert await old.exit_status() == 0
            await some_runs()
            stopping.set()

    async def diff(self, app, *flags):
        status, out, err = await self.fleet.toolrail("catalog", "diff", app, *flags)
        assert not err
        return status, out

    def ran(self, run):
        return [(e["tool"], e["code"]) for e in self.fleet.journal(session=run.session_id)]

    async def check_against_the_journal(self, session_id, journal):
        """Each call that succeeded ran once, on the contract then pinned, and no other ran."""
        pinned, calls, approved, expected = {}, {}, set(), []
        for event in await self.client.events(session_id):
            pinned = {tool.name: tool for tool in event.agent_pinned.tools} or pinned
            calls |= {each.number: (each, pinned[each.name]) for each in event.model_replied.calls}
            approved.add(event.approval_decided.call)
            if event.HasField("call_ended"):
                made, tool = calls.pop(event.call_ended.call)
                assert event.call_ended.failure.error in ("", "unavailable")
                if not event.call_ended.HasField("failure"):
                    assert made.number in approved or not tool.approval
                    expected.append((made.name, tool.contract, json.loads(made.arguments)))
        assert [(e["tool"], e["contract"], e["arguments"]) for e in journal] == expected
        assert not calls and event.run_ended.status == RUN_STATUS_COMPLETED
        assert not (await self.client.replay(session_id)).divergence


async def test_a_rolling_deploy_loses_no_run_and_runs_no_call_on_the_wrong_contract(own_fleet):
    fleet, shop = own_fleet, Shop(own_fleet)
    await fleet.start(coordinators=2, workers=WORKERS, app=shop.write("dollars"))
    shop.client, other = fleet.client(), fleet.client(fleet.coordinators[1])
    early, late = [[await shop.run("refund") for _ in range(WAITERS)] for _ in range(2)]
    voiding = await shop.run("void")

    new_code = shop.write("dollars")
    assert (await shop.diff(new_code))[0] == 0
    await shop.roll(new_code)
    for run in early:
        assert [each.error for each in (await shop.approve(run)).calls] == [None]
        assert shop.ran(run) == [("refund", 2)]
    assert not [each async for each in other.list_failed_calls()]

    new_schema = shop.write("cents", has_void=False)
    (status, text), (_, document) = await asyncio.gather(
        shop.diff(new_schema, "--limit", 1), shop.diff(new_schema, "--json")
    )
    assert status == 1 and "`cents` is added" in text and "call 1 of refund (waits for" in text
    foretold = {e["session_id"]: e["calls"] for e in json.loads(document)["waiting_runs"]}
    assert foretold == {
        run.session_id: [{"number": 1, "name": run.pending[0].name, "is_pending": True}]
        for run in [*late, voiding]
    }
    await shop.roll(new_schema)
    *late, voiding = await asyncio.wait_for(
        asyncio.gather(*map(shop.approve, [*late, voiding])), 30
    )
    assert voiding.calls[0].error == "unavailable" and not shop.ran(voiding)
    for run in late:  # the approval was for dollars
        assert (run.status, run.calls[0].error, shop.ran(run)) == ("waiting", "unavailable", [])
        await shop.approve(run)
        assert shop.ran(run) == [("refund", 3)]

    journal = fleet.journal()
    assert {each["code"] for each in journal if each["tool"] == "pay"} == {1, 2, 3}
    assert all(list(e["arguments"]) == ["cents" if e["code"] == 3 else "dollars"] for e in journal)
    assert set(Counter(each["key"] for each in journal).values()) == {1}
    assert {each.id async for each in other.list_sessions()} == set(shop.sessions)
    for session_id in shop.sessions:
        own = [each for each in journal if each["session"] == session_id]
        await shop.check_against_the_journal(session_id, own)
