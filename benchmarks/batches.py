"""How long a caller with its own loop waits for a batch of calls that do nothing."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from tests.rig.fleet import open_fleet
from toolrail import AsyncClient

REPEATS = 200
LONG_SESSION = 1000


def calls(name: str, count: int) -> list[dict[str, object]]:
    arguments = {"value": 1}
    return [
        {"type": "tool_use", "id": f"call_{n}", "name": name, "input": arguments}
        for n in range(count)
    ]


async def median_ms(
    client: AsyncClient, name: str, count: int, conversation: str = "", repeats: int = REPEATS
) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        batch = await client.execute(calls(name, count), tools=[name], conversation=conversation)
        times.append(time.perf_counter() - began)
        assert not any(each["is_error"] for each in batch.results)
    return 1000 * statistics.median(times)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            await fleet.start(model_url="none")
            client = fleet.client()
            print(f"1 read: {await median_ms(client, 'read_total', 1):.1f} ms")
            print(f"64 reads: {await median_ms(client, 'read_total', 64, '', 50):.1f} ms")
            print(f"1 write: {await median_ms(client, 'write_total', 1):.1f} ms")
            print(
                f"1 read in a conversation: {await median_ms(client, 'read_total', 1, 'a'):.1f} ms"
            )
            await median_ms(client, "read_total", 1, "a", LONG_SESSION - REPEATS)
            after = await median_ms(client, "read_total", 1, "a")
            print(f"1 read after {LONG_SESSION:,} batches: {after:.1f} ms")


if __name__ == "__main__":
    asyncio.run(main())
