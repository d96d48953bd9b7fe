"""The bytes of files: once for each tenant, however many results, forks and imports name them."""

from collections.abc import AsyncIterator

from sqlalchemy import text

from toolrail.payloads import CHUNK_BYTES
from toolrail_coordinator.store.database import Database

# A session that has no row but had a request has been deleted. A what-if's has neither.
_PUT = text("""
    WITH session AS (
        SELECT id FROM sessions WHERE id = :session_id AND tenant = :tenant FOR KEY SHARE
    ), file AS (
        INSERT INTO files SELECT :tenant, :sha256, :data
        WHERE EXISTS (SELECT FROM session) OR NOT EXISTS (
            SELECT FROM start_requests WHERE session_id = :session_id AND tenant = :tenant)
        ON CONFLICT DO NOTHING
    )
    INSERT INTO file_uses SELECT id, :tenant, :sha256 FROM session ON CONFLICT DO NOTHING""")
_READ = text("""
    SELECT substring(data FROM :start FOR :size) AS chunk, length(data) AS size
    FROM files WHERE tenant = :tenant AND sha256 = :sha256""")


class NotStoredError(Exception):
    """No file of the tenant's has that hash."""


class Files:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(
        self, tenant: str, sha256: str, data: bytes, session_id: str | None = None
    ) -> None:
        """It lasts as long as this session, or any other that uses it."""
        await self._database.execute(
            _PUT, tenant=tenant, sha256=sha256, data=data, session_id=session_id
        )

    async def read(self, tenant: str, sha256: str) -> AsyncIterator[bytes]:
        """One chunk or more."""
        at, size = 0, 1
        while at < size:
            rows = await self._database.execute(
                _READ, tenant=tenant, sha256=sha256, start=at + 1, size=CHUNK_BYTES
            )
            if not rows:
                raise NotStoredError
            chunk, size = rows[0]
            at += CHUNK_BYTES
            yield chunk
