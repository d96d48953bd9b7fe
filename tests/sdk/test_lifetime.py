import asyncio
import socket
from contextlib import suppress

from toolrail.lifetime import background, reserve


async def test_a_task_that_drops_its_cancel_still_ends_with_the_block():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(20)
        await asyncio.sleep(20)
        raise AssertionError("it was left running")

    async with background(stubborn()):
        await asyncio.sleep(0)


def test_a_reserved_port_takes_no_connection():
    with reserve("127.0.0.1", 0) as held, socket.socket() as early:
        assert early.connect_ex(held.getsockname())
