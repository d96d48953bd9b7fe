"""API keys: stored hashed in Postgres, and all cached here, so that checking one is no query."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

from sqlalchemy import text

from toolrail.lifetime import background
from toolrail.v1.key_pb2 import Key
from toolrail_coordinator.store.database import Database, Row, StoreError

REFRESH_SECONDS = 1
"""How soon a key that was revoked through another coordinator is noticed."""

GAP_SECONDS = 0.1
"""The least time between two queries, however many unknown keys arrive."""

_SECRET = re.compile(r"trk_[0-9a-f]{12}_[0-9a-f]{64}")

_CREATE = text("""
    INSERT INTO keys (id, digest, tenant, roles, name, creator)
    VALUES (:id, :digest, :tenant, :roles, :name, :creator) RETURNING *""")
_REVOKE = text("""
    UPDATE keys SET revoked_at = coalesce(revoked_at, now())
    WHERE id = :id AND :tenant IN ('', tenant) RETURNING *""")
_PAGE = text("""
    SELECT * FROM keys WHERE id > :after AND :tenant IN ('', tenant) ORDER BY id LIMIT :limit""")
# Unlike a counter, this also changes when a dump is restored, or a row is deleted by hand.
_SUM = "sum(hashtextextended(id, 0))"
_FINGERPRINT = text(f"SELECT {_SUM} FROM keys WHERE revoked_at IS NULL")
_LIVE = text(f"SELECT {_SUM}, array_agg(digest) FROM keys WHERE revoked_at IS NULL")
_SOME = text("SELECT * FROM keys WHERE digest = ANY(:digests)")


class RevokedError(Exception):
    """The key was revoked while a request of its was open."""


class Keyring:
    """`given` has the keys from the settings, by their secrets. An empty tenant matches all."""

    def __init__(self, database: Database, given: Mapping[str, Key]) -> None:
        self._database = database
        # Keys are looked up by their hash, so the time taken says nothing about them.
        self._given = {_digest(secret): key for secret, key in given.items()}
        self._live = dict(self._given)
        self._fingerprint: object = None
        self._in_use: dict[asyncio.Timeout, str] = {}
        self._refreshing = asyncio.Lock()
        self._wanted, self._refreshed = asyncio.Event(), asyncio.Event()
        self._trouble: StoreError | None = None

    async def find(self, secret: str) -> Key | None:
        digest = _digest(secret)
        if digest not in self._live and _SECRET.fullmatch(secret):
            # It may just have been made through another coordinator.
            self._wanted.set()
            await self._refreshed.wait()
            if self._trouble:
                raise StoreError(self._trouble)
        return self._live.get(digest)

    @asynccontextmanager
    async def until_revoked(self, key: Key) -> AsyncIterator[None]:
        """End the block with `RevokedError`, wherever it waits, should the key be revoked."""
        use = asyncio.timeout(None)
        self._in_use[use] = key.id
        try:
            async with use:
                yield
        except TimeoutError:
            if use.expired():
                raise RevokedError from None
            raise
        finally:
            del self._in_use[use]

    async def create(
        self, tenant: str, roles: Sequence[str], name: str, creator: str
    ) -> tuple[Key, str]:
        """Gives the key and its secret."""
        key_id = secrets.token_hex(6)
        secret = f"trk_{key_id}_{secrets.token_hex(32)}"
        rows = await self._database.execute(
            _CREATE,
            id=key_id,
            digest=_digest(secret),
            tenant=tenant,
            roles=roles,
            name=name,
            creator=creator,
        )
        return _key(rows[0]), secret

    async def revoke(self, tenant: str, key_id: str) -> Key | None:
        rows = await self._database.execute(_REVOKE, tenant=tenant, id=key_id)
        await self.refresh()
        return _key(rows[0]) if rows else None

    async def page(self, tenant: str, after: str, limit: int) -> list[Key]:
        rows = await self._database.execute(_PAGE, tenant=tenant, after=after, limit=limit)
        return [_key(row) for row in rows]

    async def refresh(self) -> None:
        async with self._refreshing:
            if (await self._database.execute(_FINGERPRINT))[0][0] == self._fingerprint:
                return
            # Read again with the keys, or revoking one made in between would look like no change.
            fingerprint, digests = (await self._database.execute(_LIVE))[0]
            live = {*(digests or ()), *self._given}
            new = await self._database.execute(_SOME, digests=list(live - self._live.keys()))
            self._live |= {row.digest: _key(row) for row in new}
            self._fingerprint = fingerprint
            gone = {self._live.pop(digest).id for digest in self._live.keys() - live}
            for use, key_id in self._in_use.items():
                if key_id in gone and not use.expired():
                    use.reschedule(0)

    async def run(self) -> NoReturn:
        """While Postgres is away, the keys that are known go on working."""
        while True:
            await asyncio.sleep(GAP_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS - GAP_SECONDS):
                    await self._wanted.wait()
            self._wanted.clear()
            # Whoever asks from now on needs a later look than this one.
            refreshed, self._refreshed = self._refreshed, asyncio.Event()
            try:
                await self.refresh()
                self._trouble = None
            except StoreError as error:
                self._trouble = error
            refreshed.set()


@asynccontextmanager
async def open_keyring(database: Database, given: Mapping[str, Key]) -> AsyncIterator[Keyring]:
    keyring = Keyring(database, given)
    await keyring.refresh()
    async with background(keyring.run()):
        yield keyring


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _key(row: Row) -> Key:
    return Key(
        id=row.id,
        tenant=row.tenant,
        roles=row.roles,
        name=row.name,
        creator=row.creator,
        create_time=row.created_at,
        revoke_time=row.revoked_at,
    )
