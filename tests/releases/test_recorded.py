"""Each release's dump and exports, as `make record-release` left them, open and replay."""

import json
from pathlib import Path

import pytest

from tests.rig.backups import empty, restore
from toolrail_coordinator.store import schema

HERE = Path(__file__).parent
RELEASES = sorted(each.parent.name for each in HERE.glob("*/database.dump"))


def exports(release):
    found = [each.read_bytes() for each in sorted((HERE / release).glob("export-*.jsonl"))]
    assert found
    return found


@pytest.mark.parametrize("release", RELEASES)
async def test_a_dump_migrates_replays_and_goes_on(own_fleet, release):
    await empty(own_fleet)
    await restore(own_fleet.postgres.url, (HERE / release / "database.dump").read_bytes())
    await schema.migrate(own_fleet.postgres.url, is_restored=True)
    await own_fleet.start(app=HERE / "app.py")
    client = own_fleet.client()

    (pending,) = [each async for each in client.list_pending()]
    for exported in exports(release):
        session_id = json.loads(exported.splitlines()[0])["session"]
        if session_id != pending.session_id:
            assert await client.export_session(session_id) == exported
    await client.approve(pending, by="ops")
    run = await client.wait(pending.session_id)
    assert (run.status, run.calls[-1].result) == ("completed", "paid ann, given 1 value(s)")
    async for session in client.list_sessions():
        assert not (await client.replay(session.id)).divergence


@pytest.mark.parametrize("release", RELEASES)
async def test_exports_import_and_replay(client, release):
    for exported in exports(release):
        for session_id in (imported := await client.import_sessions(exported)):
            assert not (await client.replay(session_id)).divergence
        assert await client.export_session(imported[0]) == exported
