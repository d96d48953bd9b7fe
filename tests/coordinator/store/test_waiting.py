import uuid

from tests.rig.model import call
from tests.rig.observing import refusal, run_step
from toolrail.v1.catalog_view_pb2 import ToolContract
from toolrail_coordinator.store import waiting
from toolrail_coordinator.store.database import Database

NAMES = ("read", "guarded_write", "write")


async def test_a_waiting_run_is_listed_with_what_it_has_yet_to_run(fleet, client, monkeypatch):
    runs = [await run_step(client, *[call(name, label="a") for name in NAMES]) for _ in range(2)]
    pinned = {each.tool.name: each.tool.contract for each in (await client.get_catalog()).tools}
    contracts = {pinned[name]: name for name in NAMES}
    listed = {each.session_id: each async for each in client.list_waiting_runs(contracts)}
    found = listed[runs[0].session_id]
    assert set(found.tools) == set(NAMES) and found.run_id == runs[0].id
    assert [(each.number, each.is_pending) for each in found.calls] == [(2, True), (3, False)]
    assert not [each async for each in client.list_waiting_runs({"0" * 16: "read"})]
    assert "16 hex" in (await refusal(anext(client.list_waiting_runs({"": "read"})))).message

    monkeypatch.setattr(waiting, "PAGE_SESSIONS", 1)
    database, tools = Database(fleet.postgres.url), [ToolContract(contract=pinned["read"])]
    page = await waiting.waiting_runs(database, "default", tools, runs[0].session_id)
    foreign = await waiting.waiting_runs(database, "other", tools, str(uuid.UUID(int=0)))
    await database.close()
    assert page.next_page_token == page.runs[0].session_id == runs[1].session_id
    assert not foreign.runs
    for run in runs:
        await client.cancel(run)
