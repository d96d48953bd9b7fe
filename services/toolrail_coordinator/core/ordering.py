"""Which calls of a step may run together.

Two calls conflict if either is a write, unless both name keys and share none. Calls that conflict
run in the model's order. A sub-agent is a write with a key all of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from toolrail.v1.catalog_pb2 import EFFECT_WRITE
from toolrail_coordinator.core.runs import Call


@dataclass(slots=True)
class _Footprint:
    """What some calls touch. One with no key may touch anything."""

    keys: set[str] = field(default_factory=set)
    anything: bool = False

    def add(self, keys: Sequence[str]) -> None:
        self.keys.update(keys)
        self.anything |= not keys

    def overlaps(self, keys: Sequence[str]) -> bool:
        return self.anything or (not self.keys.isdisjoint(keys) if keys else bool(self.keys))


def unblocked(step: Sequence[Call]) -> Iterator[Call]:
    """The calls without a result that conflict with no earlier call without a result."""
    written, touched = _Footprint(), _Footprint()
    for call in step:
        if call.result:
            continue
        keys = [f"\0{call.number}"] if call.is_sub_agent else call.made.keys
        is_write = call.tool.effect == EFFECT_WRITE
        if not (touched if is_write else written).overlaps(keys):
            yield call
        touched.add(keys)
        if is_write:
            written.add(keys)
