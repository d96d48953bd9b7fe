"""Durations as small numbers, so that percentiles need counting and no sorting."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate

from toolrail.v1.stats_pb2 import Latency

_LEAST_SECONDS = 1e-6
_WIDTH = math.log(1.04)
"""Each bucket is 4% wider than the last, so its middle is within 2% of all that it holds."""


def bucket_of(seconds: float) -> int:
    return round(math.log(seconds / _LEAST_SECONDS) / _WIDTH) if seconds > _LEAST_SECONDS else 0


def percentiles(counts: Mapping[int, int]) -> Latency | None:
    """`counts` has how many durations fell in each bucket."""
    if not counts:
        return None
    buckets = sorted(counts)
    ranks = list(accumulate(counts[each] for each in buckets))

    def at(percent: int) -> float:
        bucket = buckets[bisect_left(ranks, math.ceil(ranks[-1] * percent / 100))]
        return _LEAST_SECONDS * math.exp(bucket * _WIDTH)

    return Latency(p50_seconds=at(50), p95_seconds=at(95), p99_seconds=at(99))
