import asyncio
import hashlib
import json
import os
import pty
import signal
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.rig.console import gateway, visitor
from tests.rig.dumps import dump
from tests.rig.fleet import TOOLRAIL, is_alive, until
from tests.rig.jobs import drawing
from tests.rig.model import call, script
from tests.rig.observing import refusal, results, run_step, start_step
from toolrail import File
from toolrail.requesting import import_requests
from toolrail.v1.file_pb2 import StoreFileRequest
from toolrail_coordinator.store.migrations.versions import r0009_retention

pytestmark = pytest.mark.slow

KEYED_BY_SESSION = """
    SELECT table_name FROM information_schema.columns JOIN information_schema.tables
        USING (table_schema, table_name)
    WHERE column_name = 'session_id' AND table_type = 'BASE TABLE' AND table_schema = 'public'
        AND table_name <> 'start_requests'"""


def unique():
    return f"text-{uuid.uuid4().hex}"


async def rows_of(fleet, *ids):
    """The tables, present and future, that have a row of these sessions."""
    places = [(table, "session_id") for (table,) in await fleet.sql(KEYED_BY_SESSION)]
    query = " UNION ".join(
        f"SELECT '{table}' FROM {table} WHERE {column} = ANY($1::uuid[])"
        for table, column in [*places, ("sessions", "id")]
    )
    return {table for (table,) in await fleet.sql(query, ids)}


async def age(fleet, days, *ids):
    query = "UPDATE sessions SET updated_at = now() - $1::interval WHERE id = ANY($2::uuid[])"
    await fleet.sql(query, timedelta(days), ids)


async def is_gone(fleet, *ids):
    return not await rows_of(fleet, *ids)


async def test_nothing_of_a_deleted_session_is_in_a_dump(own_fleet):
    fleet = own_fleet
    await fleet.start()
    client = fleet.client()
    said, below, kept, noted, filed, user, other = texts = [unique() for _ in range(7)]
    saving = call("save", hexadecimal=filed.encode().hex(), media_type="text/plain", name=said)
    handing = call("draughtsman", task=script([call("draw", size=9, name=below)]))
    run = await client.run("editor", script([saving, handing]), user=user, memory={"a": kept})
    await client.record_feedback(run.calls[0], right_tool=True, by="ops", note=noted)
    child, bystander = run.calls[1].child_session_id, await client.run("agent", other)
    token = next(e.attempt_sent.token for e in await client.events(child) if e.attempt_sent.token)
    await fleet.sql("INSERT INTO staged VALUES ('default', $1, '', 0, '')", token)
    before = await dump(fleet)
    assert [each for each in texts if each.encode() not in before] == []
    assert await rows_of(fleet, run.session_id) >= {"events", "tallies", "file_uses", "sessions"}

    uses = await fleet.sql("DELETE FROM file_uses RETURNING *")
    await fleet.sql(next(each for each in r0009_retention._STATEMENTS if "INTO file_uses" in each))
    assert set(await fleet.sql("SELECT * FROM file_uses")) >= set(uses)  # as an upgrade fills it

    assert run.session_id in (await refusal(client.delete_session(child))).message
    counted = await client.delete_session(run.session_id, dry_run=True)
    assert counted.events == len(await client.events(run.session_id) + await client.events(child))
    assert await client.delete_session(run.session_id) == counted and counted.sessions == 2

    after = await dump(fleet)
    assert [each for each in texts if each.encode() in after] == [other]
    assert await is_gone(fleet, run.session_id, child)
    assert not await fleet.sql("SELECT FROM staged UNION ALL SELECT FROM files")
    assert [each.name for each in (await client.get_stats()).agents] == ["agent"]
    assert not (await client.replay(bystander.session_id)).divergence
    assert (await client.delete_session(run.session_id)).sessions == 0

    await fleet.sql("UPDATE start_requests SET deleted_at = deleted_at - interval '31 days'")
    await fleet.sql("INSERT INTO files VALUES ('default', 'stray', '', now() - interval '3 days')")
    await client.purge_sessions(older_than=timedelta(2))
    assert (await refusal(client.delete_session(run.session_id))).status == "NOT_FOUND"
    assert not await fleet.sql("SELECT FROM files")


async def test_a_running_session_is_stopped_first_and_its_watchers_end(fleet, client, other_client):
    run = await start_step(fleet, client, call("sync_job", until="never"), agent="foreman")
    (start,) = fleet.journal(session=run.session_id, what="start")
    streams = [each.watch(run.session_id, follow=True) for each in (client, other_client)]

    async def rest(stream):
        return [event async for event in stream]

    for stream in streams:
        await anext(stream)
    watchers = asyncio.gather(*map(rest, streams))
    assert (await other_client.delete_session(run.session_id)).cancelled == 1
    assert not is_alive(start["pid"]) and fleet.journal(session=run.session_id, what="stop")
    assert await is_gone(fleet, run.session_id)
    await watchers
    assert (await refusal(anext(client.watch(run.session_id)))).status == "NOT_FOUND"


async def test_a_fork_stays_whole_and_a_file_goes_with_its_last_session(fleet, client):
    file = File(drawing(100, seed=808), "image/png", "chart.png")
    steps = [call("draw", size=100, seed=808)], [call("weigh", file=file.id)]
    run, twin = [await client.run("editor", script(*steps)) for _ in range(2)]
    fork = await client.wait((await client.fork(run.session_id, at=1)).session_id)
    for doomed, survivor in [(run, twin), (twin, fork)]:
        await client.delete_session(doomed.session_id)
        assert await client.download(survivor.session_id, file.id) == file
    assert not (await client.replay(fork.session_id)).divergence

    exported = await client.export_session(fork.session_id)
    await client.delete_session(fork.session_id)
    late = StoreFileRequest(chunk=file.data, sha256=file.info.sha256, session_id=fork.session_id)
    await client._connection.call("StoreFile", [late])
    query = "SELECT FROM files WHERE sha256 = $1", hashlib.sha256(file.data).hexdigest()
    assert not await fleet.sql(*query)
    assert await client.import_sessions(exported) == [fork.session_id]
    assert await client.download(fork.session_id, file.id) == file


async def test_no_retry_brings_a_session_back(fleet, client):
    source = await client.run("agent", "Hello.")
    ids, reading = [unique() for _ in range(4)], [{"id": "a", "type": "function"}]
    reading[0]["function"] = call("read", label="a")
    transcript = {
        "messages": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hi."}]
    }
    parts = import_requests(json.dumps(transcript).encode(), "imported")

    def batch(**options):
        return client.execute(reading, tools=["read"], conversation=ids[3], **options)

    requests = [
        lambda: client.run("agent", "Hello.", request_id=ids[0]),
        lambda: client.fork(source.session_id, at=1, request_id=ids[1]),
        lambda: batch(request_id=ids[2]),
        lambda: client._connection.call("ImportSessions", parts),
    ]
    for request in requests:
        made = await request()
        session_id = getattr(made, "session_id", None) or made.session_ids[0]
        await client.delete_session(session_id)
        refused = await refusal(request())
        assert refused.status == "NOT_FOUND" and "deleted" in refused.message
        assert await is_gone(fleet, session_id)
    assert [each.result for each in (await batch()).calls] == ["a"]


async def test_erasing_a_user_takes_all_their_sessions_and_no_others(fleet, client):
    user = unique()
    ended, other = [await client.run("agent", "Hello.", user=each) for each in (user, f"{user}2")]
    fork = await client.fork(ended.session_id, at=1)
    below = call("hand", task=script([call("pay", amount=200)]))
    waiting = await run_step(client, below, agent="boss", user=user)
    ids = [each.session_id for each in (ended, fork, waiting, waiting.pending[0])]

    status, _, err = await fleet.toolrail("sessions", "delete", "--user", user)
    assert status == 1 and "4 session(s)" in err and "--yes" in err
    status, out, _ = await fleet.toolrail("sessions", "delete", "--user", user, "--yes", "--json")
    assert (status, json.loads(out)["sessions"]) == (0, 4)
    assert await is_gone(fleet, *ids) and not await is_gone(fleet, other.session_id)
    assert (await refusal(client.erase_user(""))).status == "INVALID_ARGUMENT"


async def test_a_purge_takes_only_what_is_old_and_at_rest(fleet, client):
    old = await run_step(client, call("hand", task="Hello."), agent="boss")
    recent, waiting = (
        await client.run("agent", "Hi."),
        await run_step(client, call("pay", amount=200)),
    )
    running = await start_step(fleet, client, call("read", label="a", until="purged"))
    family = old.session_id, old.calls[0].child_session_id
    await until(lambda: no_owner(fleet, *family))
    await age(fleet, 9000, *family, waiting.session_id, running.session_id)
    await age(fleet, 7000, recent.session_id)

    status, out, _ = await fleet.toolrail("sessions", "purge", "--older-than=8000d", "--dry-run")
    assert status == 0 and out.startswith("Would delete 2 session(s)")
    assert (await client.purge_sessions(older_than=timedelta(8000))).sessions == 2
    assert await is_gone(fleet, *family) and not await is_gone(fleet, recent.session_id)
    (fleet.folder / "purged").touch()
    await client.approve(waiting.pending[0], by="ops")
    assert [results(await client.wait(e.session_id)) for e in (running, waiting)] == [
        ["a"],
        ["paid 200"],
    ]
    for wrong in (timedelta(-1), datetime.now(UTC).replace(tzinfo=None), 30):
        assert (await refusal(client.purge_sessions(older_than=wrong))).status == "INVALID_ARGUMENT"


async def no_owner(fleet, *ids):
    query = "SELECT FROM sessions WHERE id = ANY($1::uuid[]) AND owner IS NOT NULL"
    return not await fleet.sql(query, ids)


async def test_the_console_says_what_will_go_and_deletes_it(fleet, client):
    run = await client.run("agent", "Hello.")
    async with gateway(fleet.coordinators[0].address) as url, visitor(url) as person:
        assert "cannot be undone" in await person.read(path := f"/sessions/{run.session_id}/delete")
        assert (await person.post(path)).status == 303
        await person.read(f"/sessions/{run.session_id}", status=404)


async def test_another_coordinator_finishes_a_deletion_and_its_former_owner_adds_nothing(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2, workers=0)
    await fleet.worker()
    paused, other = fleet.coordinators
    client = fleet.client(paused)
    old = await client.run("agent", "Hello.")
    job, slow_hook = call("one_off_job", until="never"), {"hook_waits_for": "hook"}
    run = await start_step(fleet, client, job, agent="foreman", context=slow_hook)
    deleting = asyncio.create_task(client.delete_session(run.session_id))
    await until(lambda: fleet.journal(what="stopping"))
    more = fleet.client(other).start("foreman", "More.", session_id=run.session_id)
    assert "being deleted" in (await refusal(more)).message

    paused.signal(signal.SIGSTOP)
    deleting.cancel()
    (fleet.folder / "hook").touch()
    await age(fleet, 31, old.session_id)
    assert not await is_gone(fleet, old.session_id)
    await fleet.coordinator(retention_days=30)
    await until(lambda: is_gone(fleet, run.session_id, old.session_id), 40)

    paused.signal(signal.SIGCONT)
    assert results(await run_step(client, call("read", label="a"))) == ["a"]
    assert await is_gone(fleet, run.session_id)
    assert '"error"' not in paused.log + other.log


async def test_a_conversation_imported_again_goes_on_from_its_export(fleet, client):
    def batch(label, **options):
        made = {"id": label, "type": "function", "function": call("read", label=label)}
        return client.execute([made], tools=["read"], **options)

    session_id = (await batch("a")).session_id
    exported = await client.export_session(session_id)
    for label in "bc":
        await batch(label, session_id=session_id)
    await client.delete_session(session_id)
    await client.import_sessions(exported)
    await batch("d", session_id=session_id)
    assert [run.calls[0].result for run in (await client.get_session(session_id)).runs] == [
        "a",
        "d",
    ]


async def test_another_tenant_deletes_nothing_and_learns_nothing(fleet, client):
    user = unique()
    kept, deleted = [await client.run("agent", "Hello.", user=user) for _ in range(2)]
    await client.delete_session(deleted.session_id)
    stranger = fleet.client(api_key=(await client.create_key("admin", tenant="strangers")).secret)
    for run in (kept, deleted):
        assert (await refusal(stranger.delete_session(run.session_id))).status == "NOT_FOUND"
    assert not (await stranger.erase_user(user)).sessions
    assert not (await stranger.purge_sessions(older_than=timedelta())).sessions
    assert not await is_gone(fleet, kept.session_id)


async def test_at_a_terminal_only_a_yes_deletes(fleet, client):
    run = await client.run("agent", "Hello.")
    for answer, status in [(b"\n", 1), (b"y\n", 0)]:
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command = [*TOOLRAIL, "sessions", "delete", run.session_id]
        process = await asyncio.create_subprocess_exec(
            *command, stdin=terminal, env=fleet.environment()
        )
        assert await process.wait() == status
        assert await is_gone(fleet, run.session_id) == (status == 0)
        os.close(keyboard)
        os.close(terminal)
