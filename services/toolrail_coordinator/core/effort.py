"""Keeping costly work off the event loop, though only the work itself finds out what it costs.

The loop tries it `briefly`. The work says what it is about to `spend`, and is stopped if that is
too much, to be done again in a thread. So it must change nothing until it returns.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

BRIEF_SECONDS = 0.2
"""Estimates are of the worst case, which is tens of times the usual one."""
_SECONDS_A_CHARACTER = 2e-6

_left: ContextVar[list[float] | None] = ContextVar("left", default=None)


class CostlyError(Exception):
    """The work would hold up the event loop."""


def briefly(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    token = _left.set([BRIEF_SECONDS])
    try:
        return work(*arguments)
    finally:
        _left.reset(token)


def spend(seconds: float) -> None:
    if left := _left.get():
        left[0] -= seconds
        if left[0] < 0:
            raise CostlyError


def spend_on_reading(characters: int) -> None:
    spend(characters * _SECONDS_A_CHARACTER)
