"""Noticing that the database was loaded from a dump, and telling the runs that were under way.

One row holds its own table's oid and its own xmin, which a dump does not keep.
"""

import logging

from sqlalchemy import text

from toolrail.v1.event_pb2 import Event, Restored
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.leases import NOBODY

# The fences leap past any that were given out after the dump, and that a process may still hold.
_NOTICE = text("""
    WITH restored AS (
        UPDATE toolrail_schema SET birthmark = birthmark()
        WHERE :is_known OR birthmark <> tableoid || '/' || xmin RETURNING 1
    ), session AS (
        UPDATE sessions
        SET inbox_posted = inbox_posted + 1, owner = :nobody, fence = fence + 1000000
        WHERE EXISTS (SELECT FROM restored) AND NOT is_frozen
            AND (status IN ('running', 'waiting') OR owner IS NOT NULL)
        RETURNING tenant, id, inbox_posted
    ), letter AS (
        INSERT INTO inbox (tenant, session_id, number, body) SELECT *, :body FROM session
    )
    SELECT (SELECT count(*) FROM session) FROM restored""")

logger = logging.getLogger(__name__)


async def notice_restore(database: Database, *, is_known: bool = False) -> None:
    """Each restore is acted on once. A copy of Postgres's files leaves no trace to go by."""
    body = Event(restored=Restored()).SerializeToString()
    if rows := await database.execute(_NOTICE, is_known=is_known, nobody=NOBODY, body=body):
        logger.warning(
            "The database has been restored. The %d run(s) that were under way may have gone "
            "further since the backup, so their writes wait for a person.",
            rows[0][0],
        )
