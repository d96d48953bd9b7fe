"""The cache of long sessions, against real Postgres."""

import asyncio
import uuid

import pytest

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.store import copies
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.folds import Folds
from toolrail_coordinator.store.log import stamp
from toolrail_coordinator.store.reading import Reader

TENANT = "folds"
LONG = "x" * 2**16


@pytest.fixture
async def database(fleet):
    database = Database(fleet.postgres.url)
    yield database
    await database.close()


@pytest.fixture
def folds(database):
    return Folds(Reader(database))


def note(number, text):
    return stamp(pb.Event(number=number, note_added=pb.NoteAdded(text=text)))


def opening(text=LONG):
    started = pb.RunStarted(run_id=str(uuid.uuid4()), agent="a", input=text)
    return stamp(pb.Event(number=1, run_started=started))


async def imported(database, *events, id=None):
    id = id or str(uuid.uuid4())
    batch = copies.Batch(TENANT, [copies.Copy(fold(id, events), events)], uuid.uuid4().hex, b"")
    assert await copies.insert(database, batch)
    return id


async def append(fleet, id, event):
    query = (
        "INSERT INTO events (tenant, session_id, number, kind, body) VALUES ($1, $2, $3, '', $4)"
    )
    await fleet.sql(query, TENANT, id, event.number, event.SerializeToString())


async def kept(fleet, database, folds, first, second):
    await append(fleet, id := await imported(database, first), second)
    folds.keep(TENANT, session := await folds.take(TENANT, id, 2))
    return session


def said(session):
    return [each.text[:3] for each in session.prompt.messages]


async def test_a_kept_session_is_brought_up_to_date_for_one_taker(fleet, database, folds):
    session = await kept(fleet, database, folds, opening(), note(2, "a"))
    await append(fleet, session.id, note(3, "b"))
    first, second = [await folds.take(TENANT, session.id, 3) for _ in range(2)]
    assert first is session and second is not session
    assert said(first) == said(second) == ["xxx", "a", "b"]


async def test_the_smaller_a_session_the_sooner_it_is_dropped(fleet, database, folds, monkeypatch):
    sessions = [
        await kept(fleet, database, Folds(Reader(database)), opening(LONG * times), note(2, "a"))
        for times in (1, 10, 100)
    ]
    timers = []
    with monkeypatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "call_later", lambda *each: timers.append(each))
        for session in sessions:
            folds.keep(TENANT, session)
    assert [round(seconds) for seconds, *_ in timers] == [12, 120, 600]


async def test_a_short_session_is_not_kept(fleet, database, folds):
    session = await kept(fleet, database, folds, opening("Hi"), note(2, "a"))
    assert await folds.take(TENANT, session.id, 2) is not session


async def test_a_short_session_that_has_just_rested_is_given_once_if_its_row_agrees(
    fleet, database, folds
):
    session = await kept(fleet, database, folds, opening("Hi"), note(2, "a"))

    async def given(head, tenant=TENANT):
        await fleet.sql("UPDATE sessions SET head = $2 WHERE id = $1", session.id, head)
        return folds.just_rested(tenant, await Reader(database).session(TENANT, session.id))

    folds.put_to_rest(TENANT, session)
    assert [await given(2, "another"), await given(2), await given(2)] == [None, session, None]
    folds.put_to_rest(TENANT, session)
    assert await given(3) is None


async def test_a_log_that_went_back_and_on_another_way_is_read_again(fleet, database, folds):
    session = await kept(fleet, database, folds, opening(), note(2, "a"))
    await fleet.sql("DELETE FROM events WHERE session_id = $1 AND number = 2", session.id)
    await append(fleet, session.id, note(2, "b"))
    assert said(await folds.take(TENANT, session.id, 2)) == ["xxx", "b"]


async def test_an_edited_import_is_read_again_though_it_ends_alike(fleet, database, folds):
    session = await kept(fleet, database, folds, opening(), last := note(2, "a"))
    await fleet.sql("DELETE FROM events WHERE session_id = $1", session.id)
    await fleet.sql("DELETE FROM sessions WHERE id = $1", session.id)
    await imported(database, opening("new"), last, id=session.id)
    assert said(await folds.take(TENANT, session.id, 2)) == ["new", "a"]
