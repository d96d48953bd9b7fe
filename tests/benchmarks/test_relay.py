import asyncio
import random

import pytest

from benchmarks.bystanders import Bystanders


async def echo(reader, writer):
    """Hangs up after one line."""
    writer.write(await reader.readline())
    writer.close()


@pytest.mark.parametrize("kind", ["tcp", "unix"])
async def test_a_delayed_hop_keeps_bytes_in_order_and_hangs_up_after_them(kind, tmp_path):
    line = random.Random(1).randbytes(10**6).hex().encode() + b"\n"
    with Bystanders(delay_ms=1) as around:
        if kind == "tcp":
            server = await asyncio.start_server(echo, "127.0.0.1", 0, limit=len(line))
            front = around.hop(server.sockets[0].getsockname()[1])
            reader, writer = await asyncio.open_connection("127.0.0.1", front)
        else:
            server = await asyncio.start_unix_server(echo, tmp_path / "s", limit=len(line))
            reader, writer = await asyncio.open_unix_connection(around.hop(tmp_path / "s"))
        async with server:
            writer.write(line)
            assert await reader.read() == line
            writer.close()
        assert len(around.pids) == 1
