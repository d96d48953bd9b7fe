"""Tallies, percentiles and hints."""

import math
import random
from collections import Counter

import pytest

from tests.coordinator.core.sessions import pinned, read, started, written
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import results
from toolrail_coordinator.core.stats.buckets import bucket_of, percentiles
from toolrail_coordinator.core.stats.figures import Calls, Runs, Sums, figures
from toolrail_coordinator.core.stats.tally import Kind, kind_of, tallies, version_of

GOOD, BAD = '{"id": 1}', '{"id": "x"}'


@pytest.mark.parametrize("seed", range(20))
def test_percentiles_are_within_two_percent_or_a_microsecond(seed):
    chance = random.Random(seed)
    times = sorted(10 ** chance.uniform(-7, 6) for _ in range(chance.choice([1, 2, 20, 100, 999])))
    found = percentiles(Counter(map(bucket_of, times)))
    for percent in (50, 95, 99):
        exact = times[math.ceil(len(times) * percent / 100) - 1]
        assert getattr(found, f"p{percent}_seconds") == pytest.approx(exact, rel=0.02, abs=1e-6)


def test_a_correction_is_no_first_try():
    log = started(read("a"), read("b"))
    for step in [
        [("a", BAD), ("a", GOOD), ("nope", GOOD)],
        [("a", BAD), ("b", GOOD)],
        [("a", GOOD)],
        [("a", GOOD)],
    ]:
        for call in log.reply(*(written(*each) for each in step)):
            returned = results.settle(call, pb.Outcome(ending=pb.ENDING_RETURNED))
            log.append(results.without_running(call) or returned)
    (tally,) = tallies(log.session)
    validity = [kind_of(each).is_valid for each in tally["kinds"]]
    assert validity == [False, True, None, None, True, None, True]


def test_an_agents_version_is_its_own_words_and_options():
    def version(*tools, **options):
        return version_of(pinned(tools, **options).agent)

    assert version(read("a")) == version(read("a"), read("b"), max_calls=3)
    assert len({version(), version(temperature=0), version(model="m"), version(max_steps=3)}) == 4


def test_absurd_token_counts_and_times_fit_their_columns():
    log = started(read("a"))
    (call,) = log.reply(written("a"), tokens=2**64 - 1)
    outcome = pb.Outcome(ending=pb.ENDING_RETURNED, start_time={"seconds": 2**62})
    log.append(results.settle(call, outcome))
    (tally,) = tallies(log.session)
    assert (tally["prompt_tokens"], tally["buckets"]) == (2**40, [0])


@pytest.mark.parametrize(
    ("figure", "odd", "most_without_a_hint"),
    [
        ("selection", {"is_right": False}, 5),
        ("validity", {"is_valid": False, "error": "invalid_arguments"}, 10),
        ("failures", {"error": "timeout"}, 10),
        ("latency", {"seconds": 9}, 5),
        ("result_tokens", {"characters": 80_000}, 10),
    ],
)
def test_a_hint_comes_just_past_its_target(figure, odd, most_without_a_hint):
    def calls(count, seconds=1, characters=0, **changes):
        kind = Kind("t", "c", "", is_valid=True, is_right=True)._replace(**changes)
        return Calls("a", "v", kind, count, characters * count, {bucket_of(seconds): count})

    def hints(count):
        runs = Runs("a", "v", "completed", 1, 0, 3, pb.Usage(), {})
        (tool,) = figures(Sums([runs], [calls(100 - count), calls(count, **odd)])).tools
        return [hint.figure for hint in tool.hints]

    assert (hints(most_without_a_hint), hints(most_without_a_hint + 1)) == ([], [figure])
