"""Check that Toolrail's costs stay flat as sessions and history grow, and that workers add up."""

import argparse
from contextlib import AsyncExitStack

import uvloop

from benchmarks import journal
from benchmarks.bystanders import Bystanders
from benchmarks.scale import checks
from benchmarks.scale.stacks import open_stack

CHECKS = {
    "idle": (checks.idle, 1),
    "memory": (checks.memory, 1),
    "history": (checks.history, 2),
    "crowd": (checks.crowd, 1),
    "workers": (checks.workers, 1),
}
"""Each, and how many fresh stacks it is given."""


async def measure(names: list[str], model_url: str) -> None:
    print("| Measure | Figure | Goal |\n|---|--:|--:|")
    for check, count in map(CHECKS.__getitem__, names):
        with journal.opened():
            async with AsyncExitStack() as opened:
                stacks = [
                    await opened.enter_async_context(open_stack(model_url)) for _ in range(count)
                ]
                async for cells in check(*stacks):
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "--checks",
        nargs="+",
        choices=list(CHECKS),
        default=list(CHECKS),
        metavar="NAME",
        help=f"any of {', '.join(CHECKS)} (default: all)",
    )
    options = parser.parse_args()
    with Bystanders() as around:
        uvloop.run(measure(options.checks, around.model()))
