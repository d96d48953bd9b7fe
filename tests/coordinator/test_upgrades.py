"""Two releases on one database. The newer is this code with its numbers raised."""

import asyncio
import json

import asyncpg
import pytest

from tests.rig.backups import empty
from tests.rig.fleet import until
from tests.rig.model import call, script
from toolrail import RequestError
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.store import schema

pytestmark = pytest.mark.slow

_NEWER = """
from toolrail_coordinator.core import versions
versions.FORMAT = 2
from toolrail_coordinator.store import schema
schema.REVISION = "9000"
"""


async def test_migrations_at_once_change_the_database_once(own_fleet):
    await empty(own_fleet)
    holder = await asyncpg.connect(own_fleet.postgres.url)
    await holder.execute("SELECT pg_advisory_lock(hashtext('toolrail migrate'))")
    both = asyncio.gather(own_fleet.toolrail("migrate"), own_fleet.toolrail("migrate"))

    async def both_are_at_the_lock():
        return len(await own_fleet.sql("SELECT FROM pg_locks WHERE NOT granted")) == 2

    await until(both_are_at_the_lock, seconds=60)
    await holder.close()
    said = sorted((status, out.split()[3]) for status, out, _ in await both)
    assert said == [(0, "already"), (0, "now")]
    assert await own_fleet.sql("SELECT * FROM toolrail_version") == [(schema.REVISION,)]


async def test_two_releases_run_side_by_side_until_a_migration_says_otherwise(own_fleet):
    fleet = own_fleet
    await fleet.start()
    (old,), client = fleet.coordinators, fleet.client()
    guarded = script([call("guarded_write", label="once")])
    in_log, in_inbox = await client.run("agent", guarded), await client.run("agent", guarded)

    # A migration that only adds stops neither a running coordinator nor a starting one.
    await fleet.sql("ALTER TABLE sessions ADD colour text")
    await fleet.sql("UPDATE toolrail_version SET version_num = '9000'")
    assert not await schema.migrate(fleet.postgres.url)
    assert (await client.run("agent", "Hello.")).status == "completed"
    restarted = await fleet.coordinator()

    # A newer coordinator logged an event, posted a command, and died.
    await fleet.sql(
        """WITH session AS (
            UPDATE sessions SET head = head + 1, owner = 'gone' WHERE id = $1 RETURNING *)
        INSERT INTO events (session_id, number, tenant, kind, body)
        SELECT id, head, tenant, 'attempt_discarded', $2 FROM session""",
        in_log.session_id,
        Event(format=2, attempt_discarded={}).SerializeToString(),
    )
    await fleet.sql(
        """WITH session AS (
            UPDATE sessions SET inbox_posted = 1, owner = 'gone' WHERE id = $1 RETURNING *)
        INSERT INTO inbox (session_id, number, tenant, body)
        SELECT id, 1, tenant, $2 FROM session""",
        in_inbox.session_id,
        Event(format=2, approval_decided={"call": 1, "approved": True}).SerializeToString(),
    )

    async def are_left():
        left = await fleet.sql("SELECT status FROM sessions WHERE format = 2 AND owner = 'nobody'")
        return left == [("waiting",)] * 2

    await until(are_left)
    with pytest.raises(RequestError, match=r"format 2.*Use a newer one"):
        await fleet.client(old, patience=0.1).get_run(in_log.session_id)

    (site := fleet.folder / "newer").mkdir()
    (site / "sitecustomize.py").write_text(_NEWER)
    new = await fleet.coordinator(PYTHONPATH=site)
    client = fleet.client(old, new)
    await client.approve(in_log.pending[0], by="ann")
    for each in (in_log, in_inbox):

        async def has_completed(session_id=each.session_id):
            return (await client.get_run(session_id)).status == "completed"

        await until(has_completed)
        assert len(fleet.journal(what="start", session=each.session_id)) == 1
    assert "cannot go on" not in old.log + restarted.log

    await fleet.sql("UPDATE toolrail_schema SET oldest_code = '9000'")
    for each in (old, restarted):
        assert await each.exit_status() == 1 and "too old for the database" in each.log
    status, _, complaint = await fleet.toolrail("coordinator", "--port", old.address.split(":")[1])
    assert status == 1 and "too old for the database" in complaint
    assert (await client.run("agent", "Hello.")).status == "completed"


async def test_an_export_names_no_format_until_it_needs_a_newer_one(client):
    exported = await client.export_session((await client.run("agent", "Hello.")).session_id)
    header, *events = map(json.loads, exported.splitlines())
    assert not any("format" in each for each in events)
    events[-1] = {"number": len(events), "format": 2, "invented": {}}
    with pytest.raises(RequestError, match=r"format 2\. Upgrade"):
        await client.import_sessions("\n".join(map(json.dumps, [header, *events])).encode())
