"""Where the spans of a step's calls go on one shared scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

SpanKind = Literal["queued", "check", "person", "running", "ran", "failed"]

_THINNEST = 0.8
_MOST_FOR_A_WAIT = 0.4
"""A wait of days for a person would leave no room for the work, so it is drawn shorter."""


@dataclass
class Span:
    kind: SpanKind
    start: float
    end: float | None = None
    ending: str = ""


@dataclass(frozen=True)
class Bar:
    span: Span
    seconds: float
    left: float
    width: float
    """Both are percentages."""


def lay_out(
    rows: Sequence[Sequence[Span]], since: float, now: float
) -> tuple[list[list[Bar]], float]:
    """The bars of each row, and the seconds from the first moment to the last."""

    def end(span: Span) -> float:
        return max(span.start, now if span.end is None else span.end)

    busy = {since: 0}  # at each moment, how many more spans are at work than just before
    for span in (span for row in rows for span in row):
        is_work = span.kind != "person"
        busy[span.start] = busy.get(span.start, 0) + is_work
        busy[end(span)] = busy.get(end(span), 0) - is_work
    moments = sorted(busy)
    at_work = accumulate(busy[each] for each in moments)
    stretches = [(b - a, count) for (a, b), count in zip(pairwise(moments), at_work, strict=False)]
    most_idle = _MOST_FOR_A_WAIT * sum(length for length, count in stretches if count) or 1.0
    drawn = [length if count else min(length, most_idle) for length, count in stretches]
    scale = 100 / (sum(drawn) or 1)
    places = dict(zip(moments, accumulate(drawn, initial=0.0), strict=True))

    def bar(span: Span) -> Bar:
        left = min(places[span.start] * scale, 100 - _THINNEST)
        width = max(places[end(span)] * scale - left, _THINNEST)
        return Bar(span, end(span) - span.start, round(left, 2), round(width, 2))

    return [[bar(span) for span in row] for row in rows], moments[-1] - moments[0]
