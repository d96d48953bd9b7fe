"""What a caller with its own loop or client waits for, with tools and a model that do nothing.

The cases take turns, so that a slow moment of the machine falls on them all.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path

from benchmarks.interfaces import Json, interfaces
from tests.rig.fleet import open_fleet
from tests.rig.model import call, script

ROUNDS = 100
BATCHES_BEFORE = 1000
TURNS_BEFORE = 100


async def report(cases: Mapping[str, Callable[[], Awaitable[object]]]) -> None:
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, case in cases.items():
            began = time.perf_counter()
            await case()
            times[name].append(1000 * (time.perf_counter() - began))
    for name, each in times.items():
        print(f"| {name} | {statistics.median(each):.1f} |")


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            await fleet.start()
            async with interfaces(fleet) as ways:
                client, history, one = ways["`AsyncClient`"], [], [{"value": 1}]
                read = partial(client.call, "read_total")

                async def chat(messages: list[Json] | None = None) -> None:
                    await ways["OpenAI"].run("brief", f"Hello at {time.time()}", messages)

                for _ in range(BATCHES_BEFORE):
                    await read(one, "long")
                for _ in range(TURNS_BEFORE):
                    await chat(history)
                one_call = script([call("read_total", value=1)])
                await report(
                    {
                        "A batch of 1 read": partial(read, one),
                        "A batch of 64 reads": partial(read, one * 64),
                        "A batch of 1 write": partial(client.call, "write_total", one),
                        "1 read, in a conversation of up to 100 batches": partial(read, one, "few"),
                        "1 read, in one of over 1,000": partial(read, one, "long"),
                        "1 read over MCP": partial(ways["MCP"].call, "read_total", one),
                        "A chat completion, first turn": chat,
                        "A chat completion, turns 101 to 200": partial(chat, history),
                        "For scale: an agent's run with 1 read": partial(
                            client.run, "agent", one_call
                        ),
                    }
                )


if __name__ == "__main__":
    asyncio.run(main())
