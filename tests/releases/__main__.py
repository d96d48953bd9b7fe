"""Record what this release stores and speaks, for every later one to be tested against."""

import argparse
import asyncio
import subprocess
import tempfile
from pathlib import Path

from tests.rig.backups import back_up
from tests.rig.fleet import open_fleet
from tests.rig.model import call, script
from toolrail_cli.stack.programs import install
from toolrail_coordinator.store.schema import REVISION

HERE = Path(__file__).parent


async def make_sessions(client):
    """A failure, memory, an approval, a second run, a child, a fork, a cancel and a waiting run."""
    lookups = [call("look_up", name="Zoë 世界"), call("look_up", name=""), call("no_such_tool")]
    paying = script(lookups, [call("pay", name="ann")])
    first = await client.run("clerk", paying, user="ann", context={"token": "not a secret"})
    await client.approve(first.pending[0], by="ops")
    await client.wait(first.session_id)
    await client.run("clerk", "Thank you.", session_id=first.session_id)
    parent = await client.run("manager", script([call("clerk", task=script(lookups))]))
    await client.wait((await client.fork(parent.session_id, at=1)).session_id)
    await client.cancel(await client.run("clerk", paying))
    await client.run("clerk", paying, context={"token": "not a secret"})


async def record(scratch, folder):
    async with open_fleet(scratch) as fleet:
        await fleet.start(app=HERE / "app.py")
        await make_sessions(client := fleet.client())
        roots = await fleet.sql("SELECT id::text FROM sessions WHERE parent IS NULL ORDER BY id")
        for number, (session_id,) in enumerate(roots, 1):
            (folder / f"export-{number}.jsonl").write_bytes(await client.export_session(session_id))
        (folder / "database.dump").write_bytes(await back_up(fleet.postgres.url))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.releases", description=__doc__)
    parser.add_argument("name", nargs="?", default=REVISION, help="default: the schema's revision")
    (folder := HERE / parser.parse_args().name).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(record(Path(scratch), folder))
    build = [
        install("buf 1.*") / "buf",
        "build",
        HERE.parents[1] / "proto",
        "--exclude-source-info",
    ]
    subprocess.run([*build, "--output", folder / "protos.binpb"], check=True)
    print(f"Recorded in {folder}. Once it is released, never change it.")


main()
