"""`toolrail catalog diff` with few and with many waiting runs. It uses the tests' deployment."""

import asyncio
import json
import tempfile
from pathlib import Path

from benchmarks.features import timed
from tests.rig.fleet import Fleet, open_fleet
from tests.rig.model import call, script

APP = """
from toolrail import Agent, tool

@tool(effect="read")
async def look(page: int) -> str:
    return "word " * 200

@tool(effect="write", approval=True)
def refund({parameter}: int) -> None: ...

shop = Agent(name="shop", tools=[look, refund])
"""


async def copy_session(fleet: Fleet, session_id: str, copies: int) -> None:
    await fleet.sql(
        """
        WITH ids AS (SELECT gen_random_uuid() AS id FROM generate_series(1, $2)), copied AS (
            INSERT INTO sessions (id, tenant, agent, end_user, run_id, status, head, asked)
            SELECT ids.id, tenant, agent, end_user, run_id, status, head, asked
            FROM ids, sessions WHERE sessions.id = $1)
        INSERT INTO events (session_id, number, call, tenant, kind, error, body)
        SELECT ids.id, number, call, tenant, kind, error, body
        FROM ids, events WHERE session_id = $1 ORDER BY ids.id, number""",
        session_id,
        copies,
    )
    await fleet.sql("ANALYZE")


async def measure(fleet: Fleet, waiting: int, new: Path) -> str:
    async def command() -> None:
        _, out, _ = await fleet.toolrail("catalog", "diff", new, "--json")
        assert len(json.loads(out)["waiting_runs"]) == waiting

    return await timed(command)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            app = fleet.folder / "shop.py"
            app.write_text(APP.format(parameter="dollars"))
            await fleet.start(app=app)
            steps = [[call("look", page=n)] for n in range(5)] + [[call("refund", dollars=1)]]
            run = await fleet.client().run("shop", script(*steps))
            app.write_text(APP.format(parameter="cents"))
            print("| Waiting runs, of 6 steps each | Median |\n|---|--:|")
            print(f"| 1 | {await measure(fleet, 1, app)} |", flush=True)
            await copy_session(fleet, run.session_id, 9999)
            print(f"| 10,000 | {await measure(fleet, 10_000, app)} |")


if __name__ == "__main__":
    asyncio.run(main())
