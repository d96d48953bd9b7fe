import asyncio
from contextlib import suppress

from toolrail.lifetime import background


async def test_a_task_that_drops_its_cancel_still_ends_with_the_block():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(20)
        await asyncio.sleep(20)
        raise AssertionError("it was left running")

    async with background(stubborn()):
        await asyncio.sleep(0)
