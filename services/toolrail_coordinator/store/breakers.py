"""Circuit breakers across the fleet. A healthy tool has no row and costs no statement.

Closed: fewer failures in a row than the tool allows. Open: that many, until `open_until`.
Half-open: after that, one call gets through, and its outcome closes or reopens the breaker.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import text

from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.store.database import Database, StoreError

MEMORY_SECONDS = 60
"""Failures further apart than this do not add up."""

_STATE = "tenant, tool, failures, CAST(extract(epoch FROM open_until - now()) AS float)"
_ALL = text(f"SELECT {_STATE} FROM breakers")
_FAIL = text(f"""
    INSERT INTO breakers VALUES (:tenant, :tool, 1, now(), now() + make_interval(secs => :seconds))
    ON CONFLICT (tenant, tool) DO UPDATE
    SET failures = 1 + CASE
            WHEN breakers.failures >= :most
                OR breakers.failed_at > now() - interval '{MEMORY_SECONDS} seconds'
            THEN breakers.failures ELSE 0 END,
        failed_at = now(), open_until = excluded.open_until
    RETURNING {_STATE}""")
_PROBE = text(f"""
    UPDATE breakers SET open_until = now() + make_interval(secs => :seconds)
    WHERE tenant = :tenant AND tool = :tool AND open_until <= now()
    RETURNING {_STATE}""")
_IS_BROKEN = text("SELECT 1 FROM breakers WHERE tenant = :tenant AND tool = :tool")
_CLOSE = text("DELETE FROM breakers WHERE tenant = :tenant AND tool = :tool")


@dataclass(frozen=True, slots=True)
class _Breaker:
    failures: int
    open_until: float


class Breakers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._limits: dict[tuple[str, str], int] = {}
        self._known: dict[tuple[str, str], _Breaker] = {}

    async def refresh(self) -> None:
        rows = await self._database.execute(_ALL)
        self._known = {}
        for row in rows:
            self._note(*row)

    def states(self) -> dict[tuple[str, str], int]:
        """Of each tool that we have called. Any thread may ask."""
        return {key: self.state(*key, limit) for key, limit in list(self._limits.items())}

    def state(self, tenant: str, tool: str, limit: int) -> int:
        """0 closed, 1 half-open, 2 open."""
        breaker = self._known.get((tenant, tool))
        if not (breaker and 0 < limit <= breaker.failures):
            return 0
        return 2 if time.monotonic() < breaker.open_until else 1

    def is_closed(self, tenant: str, tool: Tool) -> bool:
        self._limits[tenant, tool.name] = tool.breaker_failures
        breaker = self._known.get((tenant, tool.name))
        return not (breaker and 0 < tool.breaker_failures <= breaker.failures)

    async def allows(self, tenant: str, tool: Tool) -> bool:
        if self.is_closed(tenant, tool):
            return True
        if time.monotonic() < self._known[tenant, tool.name].open_until:
            return False
        names = {"tenant": tenant, "tool": tool.name}
        seconds = max(tool.timeout_seconds, tool.breaker_seconds)
        with suppress(StoreError):
            for row in await self._database.execute(_PROBE, seconds=seconds, **names):
                self._note(*row)
                return True
            return not await self._database.execute(_IS_BROKEN, **names)
        return False

    async def record(self, tenant: str, tool: Tool, healthy: bool) -> None:
        """Count a call. While Postgres is away it goes uncounted."""
        names = {"tenant": tenant, "tool": tool.name}
        with suppress(StoreError):
            if healthy and (tenant, tool.name) in self._known:
                del self._known[tenant, tool.name]
                await self._database.execute(_CLOSE, **names)
            elif not healthy and tool.breaker_failures:
                for row in await self._database.execute(
                    _FAIL, seconds=tool.breaker_seconds, most=tool.breaker_failures, **names
                ):
                    self._note(*row)

    def _note(self, tenant: str, tool: str, failures: int, open_for: float) -> None:
        self._known[tenant, tool] = _Breaker(failures, time.monotonic() + open_for)
