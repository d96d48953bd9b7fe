"""One page of a long text or list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    skipped: int
    number: int
    pages: int


def page_of(whole: Sequence[T], size: int, number: int) -> Page[T]:
    """A number of 0, or one past the end, gives the last page."""
    pages = max(1, -(-len(whole) // size))
    number = min(number or pages, pages)
    skipped = (number - 1) * size
    return Page(whole[skipped : skipped + size], skipped, number, pages)
