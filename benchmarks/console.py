"""The console's pages over HTTP, with many sessions stored, a long one and a large result."""

import asyncio
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.features import NARROW_APP, WIDE_APP, timed
from benchmarks.history import REPEATS, fill
from tests.rig.console import visitor
from tests.rig.fleet import Fleet, free_port, open_fleet
from tests.rig.model import call, script

SESSIONS = 100_000


async def pages(fleet: Fleet) -> dict[str, str]:
    client, step = fleet.client(), [call("copy", text="x", times=100)] * 16
    oldest = await anext(client.list_sessions(user="rare"))
    large = await client.run("narrow", script([call("copy", text="x", times=10**7)], text="Done."))
    long = await client.run("narrow", script(*[step] * 300, text="Done."))
    events = len(await client.events(long.session_id))
    return {
        "The newest sessions": "/",
        "Those of a user that only the oldest 3 have": "/?user=rare",
        "The oldest session's timeline": f"/sessions/{oldest.id}",
        f"The timeline of a session of {events:,} events": f"/sessions/{long.session_id}",
        "One of its calls": f"/sessions/{long.session_id}/calls/4000",
        "Its last prompt": f"/sessions/{long.session_id}/steps/301",
        "A timeline with a 10 MB result": f"/sessions/{large.session_id}",
        "A page of that result": f"/sessions/{large.session_id}/calls/1?page=100",
        "Agents, with a day's figures": "/agents",
        "Tools, of 1,000": "/tools",
    }


async def main() -> None:
    print(f"| With {SESSIONS:,} sessions | Median |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            await fill(fleet.postgres.url, SESSIONS)
            await fleet.sql("ANALYZE")  # as autovacuum would within a minute
            fleet.model.card["max_model_len"] = 10**7
            await fleet.start(app=NARROW_APP)
            await fleet.worker(WIDE_APP)
            await fleet.spawn(["gateway", "--port", port := free_port()]).says("is listening")
            async with visitor(f"http://127.0.0.1:{port}") as person:
                for name, path in (await pages(fleet)).items():
                    figure = await timed(partial(person.read, path), REPEATS)
                    print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
