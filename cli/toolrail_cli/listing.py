"""Printing a list as a table."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from typing import TypeVar

from rich.cells import cell_len, set_cell_size

from toolrail_cli.terminal import brief, err, styled

T = TypeVar("T")


async def take(items: AsyncGenerator[T], limit: int) -> list[T]:
    taken: list[T] = []
    async with aclosing(items):
        async for item in items:
            if len(taken) == limit:
                err.print(f"There are more than these {limit}. Raise --limit.", style="dim")
                break
            taken.append(item)
    return taken


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row however narrow the terminal, so that ids can be copied and piped."""
    lines = [list(headings), *([brief(str(cell), 60) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for place, line in enumerate(lines):
        text = "  ".join(map(set_cell_size, line, widths)).rstrip()
        print(text if place else styled(text, "bold"))
