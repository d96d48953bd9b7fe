"""A pool of connections to Postgres."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import asyncpg
import sqlalchemy
from sqlalchemy import TextClause, exc
from sqlalchemy.ext.asyncio import create_async_engine

from toolrail.errors import without_password, without_password_of
from toolrail_coordinator.store import urls

Row = sqlalchemy.Row[*tuple[Any, ...]]

UNIQUE_VIOLATION = "23505"

# Postgres cannot tell how few values an array's elements take, and would sort them all.
_BY_HASHING = sqlalchemy.text("""
    SELECT set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
        set_config('plan_cache_mode', 'force_custom_plan', true)""")

_FAILURES = (
    exc.DBAPIError,
    exc.TimeoutError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    OSError,
)


class StoreError(Exception):
    """Postgres did not answer a statement, which may or may not have been committed."""

    def __init__(self, error: BaseException) -> None:
        cause = getattr(error, "orig", None) or error
        cause = cause.__cause__ or cause
        self.sqlstate: str | None = getattr(cause, "sqlstate", None)
        super().__init__(str(cause).partition("\n")[0] or "it did not answer in time")


class Database:
    def __init__(self, url: str, connections: int = 10, *, timeout: float | None = 30) -> None:
        dsn = urls.dsn(url)
        self.url = without_password(url)
        self.without_password = partial(without_password_of, url)
        # asyncpg reads libpq's URLs (sslmode, a socket's folder); SQLAlchemy's own parser does not.
        self.engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=lambda: asyncpg.connect(dsn, timeout=5, command_timeout=timeout),
            isolation_level="AUTOCOMMIT",
            pool_size=connections,
            max_overflow=0,
            pool_use_lifo=True,
            pool_reset_on_return=None,
            hide_parameters=True,
        )

    async def execute(self, statement: TextClause, /, **values: Any) -> Sequence[Row]:
        try:
            async with self.engine.connect() as connection:
                result = await connection.execute(statement, values)
                return result.all() if result.returns_rows else ()
        except _FAILURES as error:
            raise StoreError(error) from error

    async def aggregate(self, statement: TextClause, /, **values: Any) -> Sequence[Row]:
        """`execute`, for a query that groups very many rows into few."""
        try:
            engine = self.engine.execution_options(isolation_level="READ COMMITTED")
            async with engine.begin() as connection:
                await connection.execute(_BY_HASHING)
                return (await connection.execute(statement, values)).all()
        except _FAILURES as error:
            raise StoreError(error) from error

    async def close(self) -> None:
        await self.engine.dispose()


def columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    """Rows as one array for each column, to be passed to `unnest`."""
    return {name: [row[place] for row in rows] for place, name in enumerate(names)}
