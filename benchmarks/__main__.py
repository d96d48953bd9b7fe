"""Run Toolrail and its peers on the same workloads, and print one Markdown table."""

import argparse
import json
import os
import platform
import sys
from importlib.metadata import version

from benchmarks import report, servers
from benchmarks.standings import Trial
from benchmarks.systems import SYSTEMS, TRACED
from benchmarks.trial import Conditions, run_trial
from benchmarks.workloads import WORKLOADS, as_run_by

PACKAGES = [
    "toolrail",
    "langchain",
    "langgraph",
    "langgraph-checkpoint-postgres",
    "dbos",
    "pydantic-ai-slim",
    "temporalio",
    "openai-agents",
]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for flag, names, default, said in (
        ("--systems", SYSTEMS, SYSTEMS.keys() - {TRACED}, f"all but {TRACED}"),
        ("--workloads", WORKLOADS, WORKLOADS, "all"),
    ):
        text = f"any of {', '.join(names)} (default: {said})"
        parser.add_argument(
            flag, nargs="+", choices=list(names), default=default, metavar="NAME", help=text
        )
    parser.add_argument(
        "--repeats", type=int, default=3, metavar="N", help="report the median of N (default: 3)"
    )
    parser.add_argument(
        "--stream", action="store_true", help="stream to langgraph and dbos too, as to toolrail"
    )
    parser.add_argument(
        "--delay-ms",
        type=float,
        default=0,
        metavar="MS",
        help="add this to each commit, and each way to each network hop",
    )
    parser.add_argument(
        "--json", type=report.new_file, metavar="FILE", help="also write every trial here"
    )
    report.add_options(parser)
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not 0 <= options.delay_ms <= 100:  # the most that Postgres takes
        parser.error("--delay-ms must be from 0 to 100")
    if options.delay_ms and any(SYSTEMS[name].store == "temporal" for name in options.systems):
        parser.error("--delay-ms cannot slow Temporal's commits. Leave it out with --systems.")
    return options


def main() -> None:
    options = parse_options()
    setting = {
        "cores": len(os.sched_getaffinity(0)),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "versions": {package: version(package) for package in PACKAGES},
        "peers_stream": options.stream,
        "delay_ms": options.delay_ms,
    }
    conditions = Conditions(options.stream, options.delay_ms)
    trials: dict[str, list[Trial]] = {name: [] for name in SYSTEMS if name in options.systems}
    for name in trials:
        servers.download(SYSTEMS[name])
    # Systems take turns, so that a slow spell of the machine does not fall on one alone.
    for repeat in range(options.repeats):
        for name, done in trials.items():
            print(f"{name}: trial {repeat + 1} of {options.repeats}", file=sys.stderr)
            wanted = {as_run_by(name, workload) for workload in options.workloads}
            done.append(run_trial(name, [w for w in WORKLOADS if w in wanted], conditions))
    if options.json:
        options.json.write_text(json.dumps({**setting, "trials": trials}, indent=2) + "\n")
    report.show(trials, options.chart)


if __name__ == "__main__":
    main()
