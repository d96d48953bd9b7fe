"""Finding sessions to delete, and deleting them. A root goes with all its descendants at once."""

from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import text

from toolrail.v1.retention_pb2 import Deleted
from toolrail_coordinator.store.database import Database, Row

_BATCH_SESSIONS, _BATCH_EVENTS = 200, 10_000
_BATCH_ROWS = 2000
_NEVER = datetime.max.replace(tzinfo=UTC)

_IS_LIVE = "(status IN ('running', 'waiting') AND NOT is_frozen)"
# A sub-agent's session may have been imported without its parent's.
_IS_ROOT = """(parent IS NULL OR NOT EXISTS (
    SELECT FROM sessions above WHERE above.id = sessions.parent AND above.tenant = :tenant))"""
_FAMILIES = "families(:tenant, CAST(:roots AS uuid[])) JOIN sessions USING (id)"

_OF_USER = text(f"""
    SELECT CAST(id AS text) AS id, head FROM sessions
    WHERE tenant = :tenant AND end_user = :user AND end_user <> '' AND {_IS_ROOT}""")
_OLD = text(f"""
    SELECT CAST(id AS text) AS id, head FROM sessions
    WHERE tenant = :tenant AND sessions.id > :after AND updated_at < :before
        AND owner IS NULL AND status NOT IN ('running', 'waiting') AND {_IS_ROOT}
    ORDER BY sessions.id LIMIT {_BATCH_ROWS}""")
_COUNT = text(f"""
    SELECT count(*), coalesce(sum(head), 0), count(*) FILTER (WHERE {_IS_LIVE}) FROM {_FAMILIES}""")
_DOOM = text("""
    UPDATE sessions SET is_doomed = true WHERE id IN (
        SELECT id FROM sessions WHERE id = ANY(CAST(:roots AS uuid[])) AND tenant = :tenant
        ORDER BY id FOR NO KEY UPDATE)""")
_DOOMED = text(f"""
    SELECT tenant, CAST(id AS text) AS id, head FROM sessions
    WHERE is_doomed LIMIT {_BATCH_ROWS}""")
_DELETE = text("""
    SELECT count(*), coalesce(sum(event_count), 0)
    FROM delete_sessions(:tenant, CAST(:roots AS uuid[]), :before)""")
_LEFT = text(f"""
    SELECT CAST(id AS text) AS id, CAST(root AS text) AS root, CAST(parent AS text) AS parent,
        CAST(run_id AS text) AS run_id, {_IS_LIVE} OR owner IS NOT NULL AS is_busy
    FROM {_FAMILIES}""")
_WAS_DELETED = text("""
    SELECT 1 FROM start_requests
    WHERE session_id = :id AND tenant = :tenant AND deleted_at IS NOT NULL LIMIT 1""")
_TENANTS = text("SELECT tenant FROM sessions UNION SELECT tenant FROM start_requests")
# A file with no use is a what-if's, or that of an import which failed or is under way.
_TIDY = text(f"""
    WITH tombstones AS (
        DELETE FROM start_requests WHERE (tenant, id) IN (
            SELECT tenant, id FROM start_requests
            WHERE tenant = :tenant AND deleted_at < now() - interval '30 days' LIMIT {_BATCH_ROWS})
        RETURNING 1
    ), strays AS (
        DELETE FROM files WHERE tenant = :tenant AND sha256 IN (
            SELECT sha256 FROM files
            WHERE tenant = :tenant AND stored_at < least(:before, now() - interval '1 day')
                AND NOT EXISTS (
                    SELECT FROM file_uses WHERE tenant = :tenant AND sha256 = files.sha256)
            LIMIT 20)
        RETURNING 1
    )
    SELECT 1 FROM tombstones UNION SELECT 1 FROM strays""")


class Deletions:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def of_user(self, tenant: str, user: str) -> Sequence[Row]:
        return await self._execute(_OF_USER, tenant=tenant, user=user)

    async def old(self, tenant: str, before: datetime, after: str) -> Sequence[Row]:
        """One page of the roots at rest, in the order of their ids."""
        return await self._execute(_OLD, tenant=tenant, before=before, after=after)

    async def count(self, tenant: str, roots: Sequence[str]) -> Deleted:
        ((sessions, events, live),) = await self._execute(_COUNT, tenant=tenant, roots=roots)
        return Deleted(sessions=sessions, events=events, cancelled=live)

    async def doom(self, tenant: str, roots: Sequence[str]) -> None:
        await self._execute(_DOOM, tenant=tenant, roots=roots)

    async def doomed(self) -> Sequence[Row]:
        """Some, of any tenant."""
        return await self._execute(_DOOMED)

    async def delete(self, tenant: str, roots: Sequence[str], before: datetime = _NEVER) -> Deleted:
        """The families in which every session is at rest, and has been since `before`."""
        ((sessions, events),) = await self._execute(
            _DELETE, tenant=tenant, roots=roots, before=before
        )
        return Deleted(sessions=sessions, events=events)

    async def left(self, tenant: str, roots: Sequence[str]) -> Sequence[Row]:
        return await self._execute(_LEFT, tenant=tenant, roots=roots)

    async def was_deleted(self, tenant: str, session_id: str) -> bool:
        return bool(await self._execute(_WAS_DELETED, tenant=tenant, id=session_id))

    async def tenants(self) -> list[str]:
        return [tenant for (tenant,) in await self._execute(_TENANTS)]

    async def tidy(self, tenant: str, before: datetime) -> None:
        """Forget the requests of sessions deleted long ago, and files that none ever used."""
        while await self._execute(_TIDY, tenant=tenant, before=before):
            pass


def batches(roots: Sequence[Row]) -> list[list[str]]:
    """Their ids, in groups that are each quick to delete."""
    groups: list[list[str]] = []
    events = 0
    for root in roots:
        if not groups or len(groups[-1]) == _BATCH_SESSIONS or events >= _BATCH_EVENTS:
            groups.append([])
            events = 0
        groups[-1].append(root.id)
        events += root.head
    return groups
