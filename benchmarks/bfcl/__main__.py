"""BFCL through Toolrail: the ranking of tools, the tool contract, and the local model."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks.bfcl.cases import CACHE
from benchmarks.bfcl.contract import check_contract
from benchmarks.bfcl.model import measure_model
from benchmarks.bfcl.ranking import check_ranking
from tests.rig.fleet import open_fleet
from toolrail.errors import SetupError

PARTS = ["ranking", "contract", "model"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bfcl", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="default: all")
    parser.add_argument("--cases", type=int, default=100, help="how many the model gets")
    parser.add_argument(
        "--replies",
        type=Path,
        default=CACHE / "replies.jsonl",
        help="where the model's replies are kept; cases that are in it are not run again",
    )
    arguments = parser.parse_args()
    if arguments.cases < 1:
        parser.error("--cases must be 1 or more")
    return arguments


async def main(arguments: argparse.Namespace) -> int:
    passed = True
    for part in [arguments.part] if arguments.part else PARTS:
        if part == "ranking":
            passed &= check_ranking()
            continue
        with tempfile.TemporaryDirectory() as folder:
            async with open_fleet(Path(folder)) as fleet:
                if part == "contract":
                    passed &= await check_contract(fleet)
                else:
                    await measure_model(fleet, arguments.cases, arguments.replies)
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main(parse_arguments())))
    except SetupError as error:
        sys.exit(str(error))
