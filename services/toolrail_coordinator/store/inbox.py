"""Reading the commands that have been posted to a session."""

import asyncio

from sqlalchemy import text

from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.store.database import Database, StoreError
from toolrail_coordinator.store.log import Log
from toolrail_coordinator.store.reading import parse_events

_UNREAD = text("""
    SELECT number, body, context FROM inbox
    WHERE session_id = :id AND number > :after ORDER BY number""")


async def read_inbox(database: Database, log: Log) -> list[tuple[Event, bytes | None]]:
    """The unread commands, each with any sealed context. Act on them before the next `await`."""
    while True:
        try:
            rows = await database.execute(_UNREAD, id=log.lease.session_id, after=log.inbox_read)
            break
        except StoreError:
            await asyncio.sleep(0.2)
    # First, so that one of a newer format stays unread.
    commands = list(parse_events((row.number, row.body) for row in rows))
    if rows:
        log.inbox_read = rows[-1].number
        log.hurry()
    return list(zip(commands, (row.context for row in rows), strict=True))
