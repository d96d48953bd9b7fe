import asyncio

import pytest
from sqlalchemy import text

from tests.rig.fleet import until
from toolrail_coordinator.store.database import Database, StoreError

PID = text("SELECT pg_backend_pid() AS pid")


@pytest.fixture
async def database(fleet):
    yield (database := Database(fleet.postgres.url, 2, setup="SET application_name = 'pooled'"))
    await database.close()


async def test_a_name_may_be_used_twice_and_a_value_stays_text(database):
    query = text("SELECT CAST(:a AS text) AS one, CAST(:b AS text) || :a AS two, '100%' AS three")
    (row,) = await database.execute(query, b=":a $1 %s ", a="';")
    assert (row.one, row.two, row.three) == ("';", ":a $1 %s ';", "100%")
    assert not hasattr(row, "four")


async def test_any_number_of_statements_share_its_connections(database):
    query = text("SELECT pg_backend_pid(), current_setting('application_name')")
    answers = await asyncio.gather(*(database.execute(query) for _ in range(50)))
    assert [name for _, name in {tuple(row) for (row,) in answers}] == ["pooled"] * 2


async def test_a_cancelled_statement_stops_in_postgres_and_frees_its_place(fleet, database):
    async def sleeping():
        query = "SELECT FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(99)'"
        return len(await fleet.sql(query + " AND state = 'active'"))

    async def count_is(count):
        return await sleeping() == count

    sleep = text("SELECT pg_sleep(99)")
    sleepers = asyncio.gather(database.execute(sleep), database.execute(sleep))
    await until(lambda: count_is(2))
    sleepers.cancel()
    await asyncio.wait([sleepers])
    assert await database.execute(PID)
    await until(lambda: count_is(0))


async def test_a_connection_that_postgres_ended_is_replaced(database):
    (before,) = await database.execute(PID)
    for _ in range(3):  # more than it has places
        with pytest.raises(StoreError):
            await database.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
    (after,) = await database.execute(PID)
    assert after.pid != before.pid
