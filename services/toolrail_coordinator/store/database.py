"""A pool of connections to Postgres.

SQLAlchemy compiles each statement once, and asyncpg runs it. Going through SQLAlchemy's engine, or
asyncpg's own pool, would cost more than the statement does.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
from sqlalchemy import TextClause, text
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg

from toolrail.errors import without_password, without_password_of
from toolrail_coordinator.store import urls

UNIQUE_VIOLATION = "23505"

# Postgres cannot tell how few values an array's elements take, and would sort them all.
_BEGIN_HASHING = """
    BEGIN; SET LOCAL enable_sort = off; SET LOCAL jit = off;
    SET LOCAL plan_cache_mode = force_custom_plan"""
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_WAIT_SECONDS = 30
_CLOSING_SECONDS = 2
_PLAN_SECONDS = 10
"""A plan that was made while a table was tiny would go on scanning it until the next ANALYZE."""


class Row(asyncpg.Record):
    """Its columns are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The row has no column {name!r}.") from None


if TYPE_CHECKING:
    _Connection: TypeAlias = asyncpg.Connection[Row]


class StoreError(Exception):
    """Postgres did not answer a statement, which may or may not have been committed."""

    def __init__(self, error: BaseException) -> None:
        cause = getattr(error, "orig", None) or error
        cause = cause.__cause__ or cause
        self.sqlstate: str | None = getattr(cause, "sqlstate", None)
        super().__init__(str(cause).partition("\n")[0] or "it did not answer in time")


class Database:
    def __init__(
        self, url: str, connections: int = 10, *, timeout: float | None = 30, setup: str = ""
    ) -> None:
        """`setup` is run on each new connection."""
        self.url = without_password(url)
        self.without_password = partial(without_password_of, url)
        self.connect = partial(asyncpg.connect, urls.dsn(url), timeout=5, command_timeout=timeout)
        self._setup = setup
        self._turns = asyncio.Semaphore(connections)
        self._idle: list[_Connection] = []
        self._closing: set[asyncio.Task[None]] = set()

    async def execute(self, statement: TextClause, /, **values: Any) -> Sequence[Row]:
        return await self._borrowing(partial(_fetch, statement, values))

    async def aggregate(self, statement: TextClause, /, **values: Any) -> Sequence[Row]:
        """`execute`, for a query that groups very many rows into few."""

        async def by_hashing(connection: "_Connection") -> list[Row]:
            await connection.execute(_BEGIN_HASHING)
            rows = await _fetch(statement, values, connection)
            await connection.execute("COMMIT")
            return rows

        return await self._borrowing(by_hashing)

    async def close(self) -> None:
        while self._idle:
            self._discard(self._idle.pop())
        await asyncio.gather(*self._closing)

    async def _borrowing(self, work: Callable[["_Connection"], Awaitable[list[Row]]]) -> list[Row]:
        try:
            connection = await self._take()
            is_answered = False
            try:
                rows = await work(connection)
                is_answered = True
                return rows
            except asyncpg.IntegrityConstraintViolationError:
                is_answered = True
                raise
            finally:
                (self._idle.append if is_answered else self._discard)(connection)
                self._turns.release()
        except _FAILURES as error:
            raise StoreError(error) from error

    async def _take(self) -> "_Connection":
        async with asyncio.timeout(_WAIT_SECONDS) if self._turns.locked() else nullcontext():
            await self._turns.acquire()
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        try:
            return await self._open()
        except BaseException:
            self._turns.release()
            raise

    async def _open(self) -> "_Connection":
        connection: _Connection = await self.connect(
            record_class=Row, max_cached_statement_lifetime=_PLAN_SECONDS
        )
        try:
            if self._setup:
                await connection.execute(self._setup)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _discard(self, connection: "_Connection") -> None:
        """Closing cancels its statement, if Postgres is there to be told."""

        async def close() -> None:
            with suppress(*_FAILURES):
                await connection.close(timeout=_CLOSING_SECONDS)

        self._closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(self._closing.discard)


def _fetch(
    statement: TextClause, values: dict[str, Any], connection: "_Connection"
) -> Awaitable[list[Row]]:
    sql, names = _compiled(statement.text)
    return connection.fetch(sql, *[values[name] for name in names])


@cache
def _compiled(source: str) -> tuple[str, Sequence[str]]:
    """With numbered parameters, and their names in that order."""
    compiled = text(source).compile(dialect=PGDialect_asyncpg())  # type: ignore[no-untyped-call]
    return compiled.string, compiled.positiontup or ()


def columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    """Rows as one array for each column, to be passed to `unnest`."""
    return {name: [row[place] for row in rows] for place, name in enumerate(names)}
