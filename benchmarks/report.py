"""Print the table, and draw the chart, from a file that `python -m benchmarks --json` wrote."""

import argparse
import json
import sys
from itertools import chain
from pathlib import Path
from statistics import median

from benchmarks import chart, table
from benchmarks.standings import ADDED_DELAYS, Trials, standings


def new_file(text: str) -> Path:
    """Checked at once, since it is written only after minutes of trials."""
    if not (path := Path(text)).parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no directory {path.parent}")
    return path


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chart", type=new_file, metavar="FILE", help="also draw the leads and goals, as an SVG"
    )


def show(trials: Trials, chart_file: Path | None) -> None:
    rows = standings(trials)
    added = [trial[ADDED_DELAYS] for trial in chain(*trials.values()) if ADDED_DELAYS in trial]
    print(table.render(rows, goals=not added))  # the goals are for a machine as it is
    if added:
        hop, commit = (median(each[name] for each in added) for name in ("hop_ms", "commit_ms"))
        print(f"\nAs measured at rest, {hop:.2f} ms was added each way to a hop,", end=" ")
        print(f"and {commit:.2f} ms to a commit.")
    if chart_file:
        if not rows[0].best_peer:
            sys.exit("There is no lead to chart. Run toolrail and at least one durable peer.")
        chart_file.write_text(chart.draw(rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("json", type=Path, metavar="FILE")
    add_options(parser)
    options = parser.parse_args()
    try:
        trials = json.loads(options.json.read_text())["trials"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"cannot read trials from {options.json} ({error!r}). Write it with --json.")
    show(trials, options.chart)


if __name__ == "__main__":
    main()
