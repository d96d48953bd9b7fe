import asyncio
import random
import time
from collections import Counter

import pytest

from tests.rig.fleet import until
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.leases import Leases
from toolrail_coordinator.store.locks import Locks


@pytest.fixture
async def two(fleet, request):
    """The locks of two coordinators."""
    database = Database(fleet.postgres.url)
    names = [f"{request.node.name}-{n}" for n in range(2)]
    for name in names:
        await Leases(database, name).renew()
    both = [Locks(database, name) for name in names]
    tasks = [asyncio.create_task(each.run()) for each in both]
    yield both
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await database.close()


@pytest.mark.parametrize("seed", range(12))
async def test_calls_that_want_several_hot_keys_neither_overlap_nor_deadlock(two, seed):
    rng, holders = random.Random(seed), Counter()

    async def write(token, keys):
        await two[0].take(f"tenant {seed}", token, dict.fromkeys(keys, 1), 60, False)
        holders.update(keys)
        assert max(holders.values()) == 1
        await asyncio.sleep(0)
        holders.subtract(keys)
        two[0].release(token)

    wishes = [rng.sample("01234567", 1 + (rng.random() < 0.25)) for _ in range(300)]
    async with asyncio.timeout(20):
        await asyncio.gather(*(write(b"%d %d" % (seed, n), keys) for n, keys in enumerate(wishes)))


async def test_a_lock_that_is_never_released_runs_out(two):
    taken_at = await two[0].take("t", b"first", {"k": 1}, 0.3, False)
    await two[1].take("t", b"second", {"k": 1}, 0.3, False)
    assert time.monotonic() - taken_at >= 0.3


async def test_a_waiter_that_gives_up_without_releasing_leaves_the_queue(fleet, two):
    await two[0].take("t", b"holder", {"given up": 1}, 60, False)
    waiter = asyncio.ensure_future(two[1].take("t", b"waiter", {"given up": 1}, 60, False))
    await until(lambda: fleet.sql("SELECT FROM locks WHERE token = 'waiter'"))
    waiter.cancel()
    two[0].release(b"holder")
    async with asyncio.timeout(20):
        assert await two[0].take("t", b"next", {"given up": 1}, 60, False)
