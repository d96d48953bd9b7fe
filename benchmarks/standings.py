"""Where Toolrail stands on each measure: the medians, its lead, and the goals that it meets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.systems import SYSTEMS, TOOLRAIL
from benchmarks.workloads import Metrics, as_run_by

Trial = dict[str, Metrics]
"""One system's metrics from one set of fresh servers, by workload."""
ADDED_DELAYS = "added delays"
"""What a trial with `--delay-ms` has beside its workloads."""
Trials = Mapping[str, Sequence[Trial]]
"""By system."""


@dataclass(frozen=True)
class Lead:
    """A goal of being this many times as good as the best durable peer."""

    times: float

    def __str__(self) -> str:
        return f"{self.times:g}x"

    def as_lead(self, best: float) -> float:
        return self.times


@dataclass(frozen=True)
class AtMost:
    """A goal that does not depend on the peers."""

    megabytes: float

    def __str__(self) -> str:
        return f"{self.megabytes:g} MB"

    def as_lead(self, best: float) -> float:
        return best / self.megabytes


@dataclass(frozen=True)
class Row:
    workload: str
    metric: str
    label: str
    goals: tuple[Lead, Lead] | tuple[AtMost, AtMost] | tuple[()] = ()
    """The goal, and the stretch."""
    decimals: int = 2
    lead_decimals: int = 1
    unit: int = 1
    higher_is_better: bool = False


def _rate(workload: str, goals: tuple[Lead, Lead]) -> list[Row]:
    return [
        Row(workload, "calls_per_s", "calls/s", goals, decimals=0, higher_is_better=True),
        Row(workload, "cpu_ms_per_call", "CPU ms a call", goals),
    ]


ROWS = [
    Row("step", "p50_ms", "round, median ms", (Lead(2.5), Lead(5))),
    Row("step", "p99_ms", "round, p99 ms"),
    Row("step", "session_ms", "whole session, ms", decimals=1),
    Row("fanout", "round_over_200_ms", "round, ms over 200", (Lead(3), Lead(6)), decimals=1),
    Row("fanout", "session_over_200_ms", "whole session, ms over 200", decimals=1),
    *_rate("throughput", (Lead(5), Lead(10))),
    Row("long", "round_10_ms", "round 10, ms"),
    Row("long", "round_200_ms", "round 200, ms", (Lead(3), Lead(5))),
    Row("long", "wall_ms", "whole session, ms", decimals=0),
    Row("long", "stored_bytes", "MB stored", (AtMost(0.82), AtMost(0.54)), unit=10**6),
    Row("overlap", "wall_ms", "whole session, ms", (Lead(1.55), Lead(1.6)), 0, lead_decimals=2),
    Row("step:write", "p50_ms", "round, median ms", (Lead(1), Lead(2))),
    Row("step:write", "p99_ms", "round, p99 ms"),
    *_rate("throughput:write", (Lead(1), Lead(2))),
]


@dataclass(frozen=True)
class Standing:
    row: Row
    medians: Mapping[str, float]

    @property
    def best_peer(self) -> str | None:
        """The one that Toolrail is compared with, if both ran."""
        peers = [system for system in self.medians if SYSTEMS[system].durable_peer]
        if TOOLRAIL not in self.medians or not peers:
            return None
        return (max if self.row.higher_is_better else min)(peers, key=self.medians.__getitem__)

    @property
    def lead(self) -> float:
        ours, best = self.medians[TOOLRAIL], self._best
        return ours / best if self.row.higher_is_better else best / ours

    @property
    def lead_text(self) -> str:
        """Rounded down, so that a lead which misses its goal never reads as that goal."""
        decimals = self.row.lead_decimals
        return f"{math.floor(round(self.lead * 10**decimals, 9)) / 10**decimals:.{decimals}f}x"

    @property
    def goal_leads(self) -> list[float]:
        return [goal.as_lead(self._best) for goal in self.row.goals]

    @property
    def goals_met(self) -> int:
        return sum(self.lead >= goal for goal in self.goal_leads)

    @property
    def _best(self) -> float:
        assert self.best_peer
        return self.medians[self.best_peer]


def standings(trials: Trials) -> list[Standing]:
    """One for each row whose workload was run."""
    found = []
    for row in ROWS:
        ran = {system: as_run_by(system, row.workload) for system in trials}
        if row.workload in ran.values() and all(ran[each] in trials[each][0] for each in trials):
            medians = {
                system: median(trial[workload][row.metric] for trial in trials[system]) / row.unit
                for system, workload in ran.items()
            }
            found.append(Standing(row, medians))
    return found
