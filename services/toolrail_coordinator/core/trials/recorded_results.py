"""Which recorded result answers a tried call.

- The call that was made in the same step comes first, so an unchanged agent gets just what it got.
- A write's result is given once.
- A read's result from another step counts only after the same writes: any other may change it.
"""

from collections import defaultdict
from dataclasses import dataclass

from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.trials.likeness import Likeness, Meaning

Place = tuple[int, int]
"""A run's place in its session, and a step's in that run."""


@dataclass(slots=True)
class _Result:
    call: Call
    writes: int
    """The sum of the hashes of the writes before it."""
    is_used: bool = False


class RecordedResults:
    def __init__(self, recorded: Session, likeness: Likeness) -> None:
        self._likeness = likeness
        self._anywhere: defaultdict[Meaning, list[_Result]] = defaultdict(list)
        self._by_place: defaultdict[tuple[Meaning, Place | None], list[_Result]] = defaultdict(list)
        self._writes = 0
        places = {
            made.number: (run_place, step_place)
            for run_place, run in enumerate(recorded.runs, 1)
            for step_place, reply in enumerate(run.replies, 1)
            for made in reply.calls
        }
        writes = 0
        for call in recorded.calls:
            if call.result and not call.made.HasField("refusal"):
                meaning, result = likeness.meaning(recorded, call), _Result(call, writes)
                self._anywhere[meaning].append(result)
                self._by_place[meaning, places.get(call.number)].append(result)
                writes += 0 if likeness.is_read(call) else hash(meaning)

    def take(self, session: Session, call: Call) -> Call | None:
        meaning, is_read = self._likeness.meaning(session, call), self._likeness.is_read(call)
        here = self._by_place[meaning, (len(session.runs), len(session.run.replies))]
        result = _first_unused(here) or self._elsewhere(meaning, is_read=is_read)
        if result is None:
            return None
        result.is_used = True
        self._writes += 0 if is_read else hash(meaning)
        return result.call

    def _elsewhere(self, meaning: Meaning, *, is_read: bool) -> _Result | None:
        if not is_read:
            return _first_unused(self._anywhere[meaning])
        fresh = [each for each in self._anywhere[meaning] if each.writes == self._writes]
        return _first_unused(fresh) or next(reversed(fresh), None)


def _first_unused(results: list[_Result]) -> _Result | None:
    return next((each for each in results if not each.is_used), None)
