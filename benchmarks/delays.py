"""Measures what `--delay-ms` really adds to a hop and to a commit, on a Postgres at rest."""

import time
from statistics import median

import psycopg

from benchmarks.workloads import Metrics

_PROBES = 200
_READ, _COMMIT = "SELECT 1", "SELECT pg_logical_emit_message(true, '', '')"


def added(direct_url: str, relayed_url: str) -> Metrics:
    with (
        psycopg.connect(direct_url, autocommit=True) as direct,
        psycopg.connect(relayed_url, autocommit=True) as relayed,
    ):
        round_trip = _median_ms(relayed, _READ) - _median_ms(direct, _READ)
        slow_commit = _median_ms(direct, _COMMIT)
        direct.execute("SET commit_delay = 0")
        return {"hop_ms": round_trip / 2, "commit_ms": slow_commit - _median_ms(direct, _COMMIT)}


def _median_ms(connection: psycopg.Connection, statement: str) -> float:
    times = []
    for _ in range(_PROBES):
        began = time.perf_counter()
        connection.execute(statement)
        times.append(time.perf_counter() - began)
    return median(times) * 1000
