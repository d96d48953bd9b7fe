"""When a call repeats another: a write of unknown outcome, or one with the same result."""

from collections.abc import Sequence

from toolrail.payloads import storable
from toolrail_coordinator.core.messages import digest_of, text_of
from toolrail_coordinator.core.references import arguments_of
from toolrail_coordinator.core.runs import Call, Step
from toolrail_coordinator.core.sameness import essence
from toolrail_coordinator.core.state import Session

LONGEST_CYCLE = 4


def identity(session: Session, call: Call) -> bytes:
    """Equal for calls that ask for the same, however each spelled or passed its values."""
    made = call.made
    if made.HasField("refusal"):  # its tool may not exist, nor its arguments be readable
        return digest_of(f"{made.name} {made.raw_arguments or made.arguments}")
    return digest_of(
        storable(f"{made.name} {essence(call.tool, arguments_of(session, call, hashed=True))}")
    )


def writes_in_doubt(session: Session) -> list[Call]:
    """Those that nobody has found to be harmless."""
    return [
        each for each in session.unknown_writes if not each.resolution or each.resolution.applied
    ]


def repeated_calls(session: Session, times: int) -> Sequence[Call]:
    """Those that came round `times` times: in every step, or in a cycle such as A B A B A B."""
    steps = session.run.recent
    if not 0 < times <= len(steps):
        return ()
    stuck = steps[-1].calls
    for earlier in reversed(steps[-times:-1]):
        stuck = _also_in(session, earlier, stuck)
    if stuck:
        return stuck
    for length in range(2, min(LONGEST_CYCLE, len(steps) // times) + 1):
        places = range(-1, -length * (times - 1) - 1, -1)
        if all(_is_repeat(session, steps[at], steps[at - length]) for at in places):
            return [call for step in steps[-length:] for call in step.calls]
    return ()


def _is_repeat(session: Session, later: Step, earlier: Step) -> bool:
    return bool(later.calls) and _also_in(session, earlier, later.calls) == later.calls


def _also_in(session: Session, step: Step, calls: list[Call]) -> list[Call]:
    """Results are compared first, since most differ and arguments cost more to compare."""
    if not calls:
        return []
    theirs = [(_result(each), each) for each in step.calls]
    ours = [(_result(each), each) for each in calls if not each.tool.polled]
    common = {result for result, _ in theirs} & {result for result, _ in ours}
    made = {(result, identity(session, each)) for result, each in theirs if result in common}
    return [each for r, each in ours if r in common and (r, identity(session, each)) in made]


def _result(call: Call) -> tuple[str, str]:
    assert call.result
    return call.made.name, text_of(call.result)
