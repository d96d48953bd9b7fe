import hashlib
import uuid

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import errors, refusal, results, run_step, start_step
from toolrail.connection import Connection
from toolrail.mailbox import mailbox_name
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import file_pb2
from toolrail.v1.transport_pb2 import Progress, Report

pytestmark = pytest.mark.slow


async def test_tenants_see_only_their_own_and_cannot_crowd_each_other_out(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2, workers=0, max_runs=4, admission_seconds=0.2)
    keys = [await fleet.key("admin", tenant=name) for name in "ab"]
    a, b = ([fleet.client(each, api_key=key) for each in fleet.coordinators] for key in keys)
    await fleet.worker(api_key=await fleet.key("worker", tenant="a"), processes=1)
    assert (await refusal(b[0].run("agent", "hi"))).status == "NOT_FOUND"
    assert not (await b[0].get_catalog()).ListFields()
    await fleet.worker(api_key=keys[1])

    stuck = call("keyed_write", label="a", on="shared name", until="never")
    run = await start_step(fleet, a[0], stuck, request_id="1")
    for client in [a[0]] * 3 + [a[1]] * 4:
        await client.start("agent", run.input)
    for client in a:
        assert (await refusal(client.start("agent", "hi"))).status == "RESOURCE_EXHAUSTED"
    for number, client in enumerate(b):
        same_key = call("keyed_write", label="b", on="shared name")
        assert results(await run_step(client, same_key, request_id=str(number))) == ["b"]

    assert len([each async for each in b[0].list_sessions()]) == 2
    assert await b[0].get_memory((await run_step(b[0], call("recall"))).session_id) == {}
    (figures,) = (each for each in (await b[0].get_stats()).agents)
    assert figures.runs == 3

    await check_no_id_is_one_that_the_default_tenant_could_import(b[0])
    await check_breakers_and_rates_are_apart(fleet, b[0])
    await check_a_report_cannot_release_anothers_lock(fleet, a[0], run)


async def check_no_id_is_one_that_the_default_tenant_could_import(b):
    parent = await run_step(b, call("hand", task="Hello."), agent="boss")
    await b.wait((await b.fork(parent.session_id, at=1)).session_id)
    await b.execute([{"type": "tool_use", "id": "1", "name": "recall", "input": {}}], tools=["*"])
    await b.import_sessions(b'[{"role": "user", "content": "Hello."}]')
    assert {uuid.UUID(each.id).version async for each in b.list_sessions()} == {8}


async def check_breakers_and_rates_are_apart(fleet, b):
    await fleet.sql("INSERT INTO breakers VALUES ('a', 'fragile', 9, now(), now() + '1 hour')")
    await fleet.sql("INSERT INTO rates VALUES ('a', 'twenty_a_second', now() + '1 hour')")
    await b.get_catalog()  # which reads the breakers again
    calls = call("fragile", how="business"), call("twenty_a_second", label="b")
    assert errors(await run_step(b, *calls)) == ["no_such_order", None]


async def check_a_report_cannot_release_anothers_lock(fleet, a, run):
    (sent,) = (e.attempt_sent for e in await a.events(run.session_id) if e.attempt_sent.token)
    ((owner,),) = await fleet.sql("SELECT owner FROM sessions WHERE id = $1", run.session_id)
    news = Progress(token=sent.token, session_id=run.session_id, call=1, outcome={"result": "b's"})
    report = Report(sender="worker-of-b", tenant="b", progress=[news])
    await fleet.redis_command("LPUSH", mailbox_name(owner), report.SerializeToString())
    await until(lambda: fleet.redis_command("LLEN", mailbox_name("worker-of-b")))
    held = "SELECT FROM locks WHERE token = $1 AND held_until > now()"
    assert await fleet.sql(held, sent.token)
    assert (await a.get_run(run.session_id)).calls[0].result is None


async def test_a_worker_cannot_fetch_what_another_tenants_has_stored(fleet):
    keys = [await fleet.key("worker", tenant=name) for name in ("storing", "fetching")]
    own, other = (Connection(fleet.coordinators[0].address, key, 5) for key in keys)
    sha256 = hashlib.sha256(b"bytes").hexdigest()
    await own.call("StoreFile", [file_pb2.StoreFileRequest(chunk=b"bytes", sha256=sha256)])
    staged = await own.call("StageOutcome", [api.StageOutcomeRequest(token=b"t", chunk=b"bytes")])
    for method, request in [
        ("FetchFile", file_pb2.FetchFileRequest(sha256=sha256)),
        ("FetchAttempt", api.FetchAttemptRequest(token=b"t", ticket=staged.ticket)),
    ]:
        assert await own.download(method, request) == b"bytes"
        assert (await refusal(other.download(method, request))).status == "NOT_FOUND"
    await fleet.sql("DELETE FROM staged WHERE tenant = 'storing'")
    await own.close()
    await other.close()


async def test_an_import_does_not_tell_whether_another_tenant_has_the_session(fleet, client):
    run = await run_step(client, call("hand", task=script(text="Done.")), agent="boss")
    taken, child = await client.export_session(run.session_id), run.calls[0].child_session_id
    unused = run.session_id[:-12] + "0" * 12
    free = taken.replace(run.session_id.encode(), unused.encode())
    free = free.replace(child.encode(), (child[:-12] + "1" * 12).encode())
    importer = fleet.client(api_key=await fleet.key("admin", tenant="importing"))

    for data, old in [(taken, run.session_id), (free, unused)]:
        ids = parent, new_child = await importer.import_sessions(data)
        assert parent != old and await importer.import_sessions(data) == ids
        assert (await importer.get_run(parent)).calls[0].child_session_id == new_child
        assert (await importer.get_session(new_child)).parent_id == parent
        assert not any([(await importer.replay(each)).divergence for each in ids])
        own = await importer.export_session(parent)
        assert await importer.import_sessions(own) == ids
    assert await client.export_session(run.session_id) == taken

    # Nor does the default tenant, which keeps a file's ids where it can, learn of the others'.
    for old in (ids, [each[:-12] + "2" * 12 for each in ids]):
        data = own.replace(parent.encode(), old[0].encode())
        data = data.replace(new_child.encode(), old[1].encode())
        assert not set(await client.import_sessions(data)) & set(old)
