"""Finding the calls that a run makes again and again, with the same results."""

from collections.abc import Sequence

from toolrail_coordinator.core.messages import text_of
from toolrail_coordinator.core.runs import Call, Step
from toolrail_coordinator.core.sameness import essence

LONGEST_CYCLE = 4


def repeated_calls(steps: Sequence[Step], times: int) -> Sequence[Call]:
    """Those that came round `times` times: in every step, or in a cycle such as A B A B A B."""
    if not 0 < times <= len(steps):
        return ()
    stuck = steps[-1].calls
    for earlier in reversed(steps[-times:-1]):
        stuck = _also_in(earlier, stuck)
    if stuck:
        return stuck
    for length in range(2, min(LONGEST_CYCLE, len(steps) // times) + 1):
        places = range(-1, -length * (times - 1) - 1, -1)
        if all(_is_repeat(steps[at], steps[at - length]) for at in places):
            return [call for step in steps[-length:] for call in step.calls]
    return ()


def _is_repeat(later: Step, earlier: Step) -> bool:
    return bool(later.calls) and _also_in(earlier, later.calls) == later.calls


def _also_in(step: Step, calls: list[Call]) -> list[Call]:
    """Results are compared first, since most differ and arguments cost more to compare."""
    if not calls:
        return []
    theirs = [(_result(each), each) for each in step.calls]
    ours = [(_result(each), each) for each in calls if not each.tool.polled]
    common = {result for result, _ in theirs} & {result for result, _ in ours}
    made = {(result, _arguments(each)) for result, each in theirs if result in common}
    return [each for r, each in ours if r in common and (r, _arguments(each)) in made]


def _result(call: Call) -> tuple[str, str]:
    assert call.result
    return call.made.name, text_of(call.result)


def _arguments(call: Call) -> str:
    if call.made.HasField("refusal"):  # its tool may not exist, nor its arguments be readable
        return call.made.raw_arguments or call.made.arguments
    return essence(call.tool, call.made.arguments)
