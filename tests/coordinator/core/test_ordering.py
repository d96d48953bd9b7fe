from itertools import product

from tests.coordinator.core.sessions import read, write
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.ordering import unblocked
from toolrail_coordinator.core.runs import Call


def conflict(first, second):
    keys, other_keys = set(first.made.keys), set(second.made.keys)
    apart = keys and other_keys and not keys & other_keys
    return (first.is_write or second.is_write) and not apart


def test_ordering_agrees_with_comparing_every_pair_in_every_small_step():
    kinds = list(product([read("r"), write("w")], [[], ["a"], ["b"], ["a", "b"]], [None]))
    kinds.append((write("w"), [], pb.CallEnded()))
    for shape in product(kinds, repeat=4):
        step = [Call(pb.Call(keys=keys), tool, result=result) for tool, keys, result in shape]
        unended = [call for call in step if not call.result]
        expected = [
            call
            for place, call in enumerate(unended)
            if not any(conflict(earlier, call) for earlier in unended[:place])
        ]
        assert list(unblocked(step)) == expected
