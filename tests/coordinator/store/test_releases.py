"""What each release stored opens whole. `releases/` holds rows as those releases wrote them."""

import json
from pathlib import Path

import pytest
from alembic import command

from tests.rig.observing import results
from toolrail_coordinator.store import schema

RELEASES = {"0.1.0": "0001"}


@pytest.mark.parametrize("release", RELEASES)
async def test_a_releases_sessions_replay_and_go_on(own_fleet, monkeypatch, release):
    fleet, upgrade = own_fleet, command.upgrade
    await fleet.sql("DROP SCHEMA public CASCADE")
    await fleet.sql("CREATE SCHEMA public")
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, RELEASES[release]))
        await schema.migrate(fleet.postgres.url)
    tables = json.loads((Path(__file__).parent / "releases" / f"{release}.json").read_text())
    for table, rows in tables.items():
        insert = f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1)"
        await fleet.sql(insert, json.dumps(rows))

    assert await schema.migrate(fleet.postgres.url)
    await fleet.start()
    client, (ended, waiting) = fleet.client(), [row["id"] for row in tables["sessions"]]
    session = await client.get_session(ended)
    assert (session.memory, session.runs[0].calls[0].result) == ({"k": 2**70}, "世界")
    assert (await client.run("agent", "More.", session_id=ended)).status == "completed"

    (pending,) = [each async for each in client.list_pending()]
    await client.approve(pending, by="ops")
    assert results(await client.wait(waiting)) == ["a", "b"]
    for session_id in (ended, waiting):
        assert not (await client.replay(session_id)).divergence
