"""Tenants' quotas. They are cached, so a tenant that has none costs no statement.

Runs are counted in Postgres as each starts, which is exact. Tokens are added up here, and stored
with each refresh.
"""

import asyncio
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlalchemy import text

from toolrail.v1.quota_pb2 import Quota, SetQuotaRequest
from toolrail_coordinator.store.database import Database, Row, StoreError

PERIODS = ("day", "month")
MOST_TOKENS = 2**62

_PLACE_SECONDS = 10
"""A dead coordinator's places are free after this long."""

_TOKENS = "CASE WHEN counted_at >= date_trunc(period, now(), 'UTC') THEN tokens ELSE 0 END"
_COLUMNS = f"""tenant, max_runs, max_tokens, period, {_TOKENS} AS tokens,
    (date_trunc(period, now() AT TIME ZONE 'UTC') + CAST('1 ' || period AS interval))
        AT TIME ZONE 'UTC' AS renews"""
_ALL = text(f"SELECT {_COLUMNS} FROM quotas")
_ONE = text(f"""
    SELECT {_COLUMNS}, (SELECT count(*) FROM running_sessions(:tenant)) AS runs FROM (
        SELECT * FROM quotas WHERE tenant = :tenant
        UNION ALL SELECT :tenant, NULL, NULL, 'day', 0, now(), NULL
    ) quota ORDER BY by_operator NULLS LAST LIMIT 1""")
_SET = text("""
    INSERT INTO quotas AS old (tenant, max_runs, max_tokens, period, by_operator)
    VALUES (:tenant, :runs, :tokens, coalesce(:period, 'day'), :is_operator)
    ON CONFLICT (tenant) DO UPDATE
    SET max_runs = coalesce(:runs, CASE WHEN NOT :clear THEN old.max_runs END),
        max_tokens = coalesce(:tokens, CASE WHEN NOT :clear THEN old.max_tokens END),
        period = coalesce(:period, old.period), by_operator = :is_operator,
        tokens = CASE
            WHEN old.max_tokens IS NULL OR :clear AND :tokens IS NULL THEN 0
            WHEN :period = 'day' AND old.period = 'month' THEN 0 ELSE old.tokens END
    WHERE :is_operator OR NOT old.by_operator OR coalesce(old.max_runs, old.max_tokens) IS NULL
    RETURNING 1""")
_SPEND = text(f"""
    UPDATE quotas SET tokens = least({_TOKENS} + :spent, {MOST_TOKENS}), counted_at = now()
    WHERE tenant = :tenant AND max_tokens IS NOT NULL""")
_TAKE = text(f"SELECT take_place(:tenant, :id, :session_id, :most, {_PLACE_SECONDS})")
_KEEP = text(f"""
    UPDATE places SET held_until = now() + interval '{_PLACE_SECONDS} seconds'
    WHERE id = ANY(CAST(:ids AS uuid[]))""")
_GIVE_BACK = text("DELETE FROM places WHERE id = :id")


class QuotaError(Exception):
    """A tenant has used what it may. The message names the quota."""


class Quotas:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows: dict[str, Row] = {}
        self._unstored: Counter[str] = Counter()
        self._places: set[uuid.UUID] = set()
        self._refreshing = asyncio.Lock()

    def counts_tokens(self, tenant: str) -> bool:
        return tenant in self._rows and self._rows[tenant].max_tokens is not None

    def check_tokens(self, tenant: str) -> None:
        if not self.counts_tokens(tenant):
            return
        row = self._rows[tenant]
        if row.tokens + self._unstored[tenant] >= row.max_tokens:
            raise QuotaError(
                f"The tenant has used its quota of {row.max_tokens:,} tokens a {row.period}. It is "
                f"renewed on {row.renews:%Y-%m-%d} at midnight UTC, or by `toolrail quotas set`."
            )

    def spend(self, tenant: str, tokens: int) -> None:
        self._unstored[tenant] += min(tokens, 2**40)  # a model server may claim any number

    @asynccontextmanager
    async def place(self, tenant: str, session_id: str) -> AsyncIterator[None]:
        """For the length of the block. A run that it commits counts by itself from then on."""
        if tenant not in self._rows or (most := self._rows[tenant].max_runs) is None:
            yield
            return
        self._places.add(place := uuid.uuid4())
        try:
            taken = await self._database.execute(
                _TAKE, tenant=tenant, id=place, session_id=session_id, most=most
            )
            if not taken[0][0]:
                raise QuotaError(
                    f"The tenant is at its quota of {most:,} runs at once. "
                    "Try again when one has ended, or raise it with `toolrail quotas set`."
                )
            yield
        finally:
            self._places.remove(place)
            with suppress(StoreError):  # it runs out by itself
                await asyncio.shield(self._database.execute(_GIVE_BACK, id=place))

    async def get(self, tenant: str) -> Quota:
        await self.refresh()
        (row,) = await self._database.execute(_ONE, tenant=tenant)
        return Quota(
            tenant=tenant,
            max_runs=row.max_runs,
            max_tokens=row.max_tokens,
            period=row.period,
            runs=row.runs,
            tokens=row.tokens,
            renew_time=row.renews,
        )

    async def set(self, tenant: str, asked: SetQuotaRequest, *, is_operator: bool) -> bool:
        """False if the operator set it, and someone else is asking."""
        return bool(
            await self._database.execute(
                _SET,
                tenant=tenant,
                runs=asked.max_runs if asked.HasField("max_runs") else None,
                tokens=asked.max_tokens if asked.HasField("max_tokens") else None,
                period=asked.period or None,
                clear=asked.clear,
                is_operator=is_operator,
            )
        )

    async def refresh(self) -> None:
        async with self._refreshing:
            if self._places:
                await self._database.execute(_KEEP, ids=list(self._places))
            stored: Counter[str] = Counter()
            try:
                for tenant, spent in list(self._unstored.items()):
                    await self._database.execute(_SPEND, tenant=tenant, spent=spent)
                    stored[tenant] = spent
                self._rows = {row.tenant: row for row in await self._database.execute(_ALL)}
            finally:  # only now, so that they are never in neither count
                self._unstored -= stored
