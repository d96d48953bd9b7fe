"""What each release stored opens whole. `releases/` holds rows as those releases wrote them."""

import json
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from alembic import command

from tests.rig.observing import kinds, results
from toolrail_coordinator.store import schema

pytestmark = pytest.mark.slow

EVER = datetime(2020, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)


async def upgrade_from(fleet, monkeypatch, name, revision):
    """Store the rows under their own schema, migrate, and give the sessions' ids."""
    await fleet.sql("DROP SCHEMA public CASCADE")
    await fleet.sql("CREATE SCHEMA public")
    with monkeypatch.context() as patch:
        upgrade = command.upgrade
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, revision))
        patch.setattr(schema, "catch_up", AsyncMock())
        await schema.migrate(fleet.postgres.url)
    tables = json.loads((Path(__file__).parent / "releases" / f"{name}.json").read_text())
    for table, rows in tables.items():
        insert = f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1)"
        await fleet.sql(insert, json.dumps(rows))

    assert await schema.migrate(fleet.postgres.url)
    assert not await fleet.sql("SELECT id FROM sessions WHERE tallied < fence")
    await fleet.start()
    return [row["id"] for row in tables["sessions"]]


async def counts(client):
    """By agent: its runs' statuses, its calls by tool, and its prompt tokens."""
    stats = await client.get_stats(since=EVER[0], until=EVER[1])
    assert len({each.name for each in stats.agents}) == len(stats.agents), "one version of each"
    return {
        a.name: (dict(a.statuses), {t.name: t.calls.count for t in a.tools}, a.usage.prompt_tokens)
        for a in stats.agents
    }


async def test_the_first_releases_sessions_replay_and_go_on(own_fleet, monkeypatch):
    ended, waiting = await upgrade_from(own_fleet, monkeypatch, "0.1.0", "0001")
    client = own_fleet.client()
    assert (await counts(client))["agent"][0] == {"completed": 2, "waiting": 1}
    session = await client.get_session(ended)
    assert (session.memory, session.runs[0].calls[0].result) == ({"k": 2**70}, "世界")
    assert (await client.run("agent", "More.", session_id=ended)).status == "completed"

    (pending,) = [each async for each in client.list_pending()]
    await client.approve(pending, by="ops")
    assert results(await client.wait(waiting)) == ["a", "b"]
    for session_id in (ended, waiting):
        assert not (await client.replay(session_id)).divergence


async def test_revision_0004s_sessions_replay_go_on_and_are_counted(own_fleet, monkeypatch):
    ids = await upgrade_from(own_fleet, monkeypatch, "0004", "0004")
    client = own_fleet.client()
    logged = {kind for each in ids for kind in kinds(await client.events(each))}
    assert logged >= {"history_summarised", "child_reported", "forked", "imported", "run_waiting"}
    assert await counts(client) == {  # each request was of 11 tokens
        "frugal": ({"completed": 1}, {"fetch": 3}, 5 * 11),
        "boss": ({"completed": 1}, {"hand": 1}, 2 * 11),
        "hand": ({"completed": 1, "waiting": 1}, {"read": 3, "pay": 1}, 4 * 11),
        "brief": ({"completed": 2}, {"read": 1}, 3 * 11),
        "imported": ({"completed": 1}, {"look_up": 1}, 0),
    }

    (pending,) = [each async for each in client.list_pending()]
    await client.approve(pending, by="ops")
    assert results(await client.wait(pending.session_id)) == ["a", "paid 200"]
    assert (await counts(client))["hand"] == ({"completed": 2}, {"read": 3, "pay": 1}, 5 * 11)
    for session_id in ids:
        assert not (await client.replay(session_id)).divergence
