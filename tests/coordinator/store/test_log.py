"""The store against real Postgres, with no coordinator around it."""

import asyncio
import uuid

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import text

from toolrail.lifetime import background
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.store import schema
from toolrail_coordinator.store.database import Database, StoreError
from toolrail_coordinator.store.inbox import read_inbox
from toolrail_coordinator.store.leases import Leases, Start
from toolrail_coordinator.store.log import LeaseLostError, Log
from toolrail_coordinator.store.reading import Reader
from toolrail_coordinator.store.writer import Writer


class Observed(Database):
    """Counts statements, and can lose the answer to one that has committed."""

    statements = 0
    loses_next_answer = False

    async def execute(self, statement, /, **values):
        self.statements += 1
        rows = await super().execute(statement, **values)
        if self.loses_next_answer:
            self.loses_next_answer = False
            raise StoreError(ConnectionResetError())
        return rows


@pytest.fixture
async def database(own_fleet):
    database = Observed(own_fleet.postgres.url)
    yield database
    await database.close()


async def open_log(database, writer, owner):
    session_id, run_id = str(uuid.uuid4()), str(uuid.uuid4())
    event = pb.Event(number=1, run_started=pb.RunStarted(run_id=run_id, agent="a", input="hi"))
    start = Start("t", session_id, True, event, run_id, b"", None)
    lease = await Leases(database, owner).start(start)
    return Log(lease, fold(session_id, [event]), writer, lambda: None)


def note(log, words):
    log.append(pb.Event(note_added=pb.NoteAdded(text=words)))


async def notes(database, log):
    events = await Reader(database).events("t", log.lease.session_id, 1, 2**20)
    return [each.note_added.text for each in events]


async def test_one_statement_commits_for_all_and_a_fenced_session_fails_alone(database):
    writer = Writer(database)
    await Leases(database, "alive").renew()
    fenced = await open_log(database, writer, "lapsed")
    logs = [await open_log(database, writer, "alive") for _ in range(20)]
    (taken,) = await Leases(database, "heir").take_over([], 100)
    assert (taken.session_id, taken.fence) == (fenced.lease.session_id, 2)

    for log in [*logs[:10], fenced, *logs[10:]]:
        note(log, "x")
    database.statements = 0
    async with background(writer.run()):
        await asyncio.gather(*(log.commit() for log in logs))
        with pytest.raises(LeaseLostError):
            await fenced.commit()
    assert database.statements == 1
    assert [await notes(database, log) for log in (logs[0], fenced, logs[-1])] == [["x"], [], ["x"]]


async def test_a_commit_whose_answer_is_lost_is_made_once(database):
    log = await open_log(database, writer := Writer(database), "me")
    async with background(writer.run()):
        for words in ("a", "b"):
            note(log, words)
            database.loses_next_answer = True
            await log.commit()
    assert await notes(database, log) == ["a", "b"]


async def test_a_run_is_tallied_once_and_only_by_its_owner(database, own_fleet):
    writer = Writer(database)
    fenced = await open_log(database, writer, "lapsed")
    await Leases(database, "heir").take_over([], 100)
    log = await open_log(database, writer, "me")
    for each in (fenced, log):
        each.append(pb.Event(run_ended=pb.RunEnded(status=pb.RUN_STATUS_FAILED)))
    database.loses_next_answer = True
    async with background(writer.run()):
        assert await log.release()
    rows = await own_fleet.sql("""
        SELECT CAST(id AS text), tallies.status, tallied
        FROM tallies JOIN sessions ON id = session_id""")
    assert list(map(tuple, rows)) == [(log.lease.session_id, "failed", 1)]


async def test_a_cancelled_aggregate_leaves_no_transaction_in_the_pool(own_fleet):
    database = Database(own_fleet.postgres.url, 1)
    await own_fleet.sql("CREATE TABLE marks (turns integer)")
    for turns in range(0, 120, 3):
        query = asyncio.create_task(database.aggregate(text("SELECT 1")))
        for _ in range(turns):
            await asyncio.sleep(0)
        query.cancel()
        await asyncio.wait([query])
        await database.execute(text("INSERT INTO marks VALUES (:turns)"), turns=turns)
    assert await database.aggregate(text("SHOW enable_sort")) == [("off",)]
    assert await database.execute(text("SHOW enable_sort")) == [("on",)]
    await database.close()
    assert len(await own_fleet.sql("SELECT FROM marks")) == 40


async def test_a_session_is_not_released_while_its_inbox_has_something_new(database):
    log = await open_log(database, writer := Writer(database), "me")
    command = pb.Event(cancel_requested=pb.CancelRequested(run_id="r"))
    other = Leases(database, "other")
    assert (await other.post("t", log.lease.session_id, command)).owner == "me"
    async with background(writer.run()):
        assert not await log.release()
        assert [each.cancel_requested for each, _ in await read_inbox(database, log)] == [
            command.cancel_requested
        ]
        assert await log.release()
    posted = await other.post("t", log.lease.session_id, command)
    assert (posted.owner, posted.fence) == ("other", 2)


async def test_migrating_twice_at_once_is_safe_and_every_table_has_a_tenant(own_fleet):
    await own_fleet.sql("CREATE DATABASE fresh")
    url = own_fleet.postgres.url.replace("/postgres?", "/fresh?")
    both = await asyncio.gather(*(own_fleet.toolrail("migrate", database_url=url) for _ in "ab"))
    assert [(status, err) for status, _, err in both] == [(0, "")] * 2
    without = await own_fleet.sql("""
        SELECT table_name FROM information_schema.columns WHERE table_schema = 'public'
        GROUP BY 1 HAVING NOT bool_or(column_name = 'tenant')""")
    assert {name for (name,) in without} == {
        "coordinators",
        "toolrail_schema",
        schema.VERSION_TABLE,
    }


def test_the_named_revision_is_the_newest_migration():
    scripts = ScriptDirectory(schema.__file__.replace("schema.py", "migrations"))
    assert scripts.get_current_head() == schema.REVISION
