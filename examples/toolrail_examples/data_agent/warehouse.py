"""A stand-in for a remote data warehouse: its jobs take time, and outlive whoever submitted them.

Jobs are rows in an SQLite file, and the sales are made up. Put your own client in its place.
"""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

TABLES = "sales(month TEXT, region TEXT, revenue INTEGER)"
MOST_ROWS = 10_000

_SALES = [
    (f"2026-{month:02}", region, base + 400 * month + 900 * (month % 3))
    for month in range(1, 13)
    for region, base in [("north", 12_000), ("south", 8_000)]
]
_MOST_INSTRUCTIONS = 10**8
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)


class QueryError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    sql: str
    fraction: float
    is_cancelled: bool


class Warehouse:
    def __init__(self, path: str, job_seconds: float) -> None:
        self._path, self._job_seconds = path, job_seconds
        self._execute("CREATE TABLE IF NOT EXISTS jobs (id PRIMARY KEY, sql, began, cancelled)")

    def submit(self, sql: str, job_id: str) -> None:
        """Like most warehouses, it takes the caller's id for a job, and ignores a repeat."""
        _query(sql)
        self._execute("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?, 0)", job_id, sql, time.time())

    def job(self, job_id: str) -> Job:
        [(sql, began, cancelled)] = self._execute(
            "SELECT sql, began, cancelled FROM jobs WHERE id = ?", job_id
        )
        fraction = (time.time() - began) / self._job_seconds if self._job_seconds else 1
        return Job(sql, min(fraction, 1), bool(cancelled))

    def jobs(self) -> list[Job]:
        return [self.job(job_id) for (job_id,) in self._execute("SELECT id FROM jobs")]

    def rows(self, job_id: str) -> list[list[Any]]:
        return _query(self.job(job_id).sql)

    def cancel(self, job_id: str) -> None:
        self._execute("UPDATE jobs SET cancelled = 1 WHERE id = ?", job_id)

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path, isolation_level=None)) as db:
            return db.execute(statement, values).fetchall()


def _query(sql: str) -> list[list[Any]]:
    """The model writes the SQL, so it may only read, and not for long."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE TABLE {TABLES}")
        db.executemany("INSERT INTO sales VALUES (?, ?, ?)", _SALES)
        db.set_authorizer(lambda action, *_: int(action not in _READING))
        db.set_progress_handler(lambda: 1, _MOST_INSTRUCTIONS)
        try:
            rows = db.execute(sql).fetchmany(MOST_ROWS + 1)
        except sqlite3.Error as error:
            raise QueryError(str(error)) from error
    if len(rows) > MOST_ROWS:
        raise QueryError(f"it gives more than {MOST_ROWS:,} rows")
    return [list(row) for row in rows]
