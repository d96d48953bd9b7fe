"""Where a large attempt or outcome waits on its way between a coordinator and a worker.

This is transport, not truth. A crash of Postgres empties it, so a sender keeps its own copy.
A payload is found and decrypted only with its ticket, which is never stored.
"""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NoReturn

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import text

from toolrail_coordinator.store.database import Database, StoreError, columns

_SECRET_BYTES = 32
_DISCARD_SECONDS = 0.25
_SWEEP_SECONDS = 60

_ADD = text("INSERT INTO staged VALUES (:tenant, :token, :payload, :place, :chunk)")
_READ = text("""
    SELECT chunk FROM staged
    WHERE tenant = :tenant AND token = :token AND payload = :payload AND place = :place""")
_DISCARD = text("""
    DELETE FROM staged WHERE (tenant, token) IN (
        SELECT * FROM unnest(CAST(:tenants AS text[]), CAST(:tokens AS bytea[])))""")
_SWEEP = text("DELETE FROM staged WHERE staged_at < now() - interval '10 minutes'")


class NotStagedError(Exception):
    """The payload is not there, or not all of it."""


class Staging:
    """A ticket is a random secret, and then the number of chunks."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._discarded: list[tuple[str, bytes]] = []
        self._has_discarded = asyncio.Event()

    async def add(self, tenant: str, token: bytes, ticket: bytes, chunk: bytes) -> bytes:
        """Add a chunk to a payload, or start one if `ticket` is empty. Gives its new ticket."""
        secret, place = _parse(ticket or os.urandom(_SECRET_BYTES))
        await self._database.execute(
            _ADD,
            tenant=tenant,
            token=token,
            payload=hashlib.sha256(secret).digest(),
            place=place,
            chunk=AESGCM(secret).encrypt(_nonce(place), chunk, None),
        )
        return secret + (place + 1).to_bytes(4)

    async def read(self, tenant: str, token: bytes, ticket: bytes) -> AsyncIterator[bytes]:
        secret, places = _parse(ticket)
        if not places:
            raise NotStagedError
        payload = hashlib.sha256(secret).digest()
        for place in range(places):
            rows = await self._database.execute(
                _READ, tenant=tenant, token=token, payload=payload, place=place
            )
            if not rows:
                raise NotStagedError
            yield AESGCM(secret).decrypt(_nonce(place), rows[0].chunk, None)

    def discard(self, tenant: str, token: bytes) -> None:
        """Soon delete all that anyone has staged for an attempt."""
        self._discarded.append((tenant, token))
        self._has_discarded.set()

    async def discard_for_ever(self) -> NoReturn:
        while True:
            await self._has_discarded.wait()
            self._has_discarded.clear()
            attempts, self._discarded = columns(("tenants", "tokens"), self._discarded), []
            with suppress(StoreError):
                await self._database.execute(_DISCARD, **attempts)
            await asyncio.sleep(_DISCARD_SECONDS)

    async def sweep_for_ever(self) -> NoReturn:
        """Whatever is not discarded, because its coordinator died, say, is swept by age."""
        while True:
            with suppress(StoreError):
                await self._database.execute(_SWEEP)
            await asyncio.sleep(_SWEEP_SECONDS)


def _parse(ticket: bytes) -> tuple[bytes, int]:
    return ticket[:_SECRET_BYTES], int.from_bytes(ticket[_SECRET_BYTES:])


def _nonce(place: int) -> bytes:
    """Each secret encrypts one payload, so the chunk's place is unique."""
    return place.to_bytes(12)
