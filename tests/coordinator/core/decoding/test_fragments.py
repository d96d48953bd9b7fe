import pytest

from tests.coordinator.core.sessions import started, write
from tests.coordinator.core.streams import (
    ALERTS,
    DONE,
    INVALID,
    TRUNCATED,
    UNKNOWN,
    finish,
    fragment,
    replied,
    verdicts,
    weather,
)

A, B = '{"city": "A"}', '{"city": "B"}'
GET, LIST = "get_weather", "list_alerts"
BOTH = [weather("A"), weather("B")]
_ = None

STREAMS = {
    "no index and no id": ([(_, _, GET, A), (_, _, LIST, "{}")], [weather("A"), ALERTS]),
    "the same name twice": ([(_, _, GET, A), (_, _, GET, B)], BOTH),
    "the same name twice, in pieces": (
        [(0, "", GET, ""), (0, _, _, A), (0, "", GET, ""), (0, _, _, B[:1]), (0, _, _, B[1:])],
        BOTH,
    ),
    "blank, then another tool": ([(_, _, LIST, ""), (_, _, GET, A)], [ALERTS, weather("A")]),
    "a whole call sent twice": ([(0, "a", GET, A), (0, "a", GET, A)], [weather("A")]),
    "sent twice with nothing to tell by": ([(_, _, GET, A), (_, _, GET, A)], [weather("A")]),
    "sent twice under one id": ([(0, "a", GET, A), (1, "a", GET, A)], [weather("A")]),
    "the same call made twice": ([(0, "a", GET, A), (1, "b", GET, A)], [weather("A")] * 2),
    "two objects under one id": ([(0, "a", GET, A), (0, "a", GET, B)], [INVALID]),
    "one id, one index, two tools": (
        [(0, "a", GET, A), (0, "a", LIST, "")],
        [weather("A"), ALERTS],
    ),
    "a closing repeat of the name": ([(0, _, GET, A), (0, _, GET, "")], [weather("A")]),
    "a placeholder with the name": ([(0, _, GET, "{}"), (0, _, GET, A)], [weather("A")]),
    "interleaved by id alone": (
        [(_, "a", GET, A[:4]), (_, "b", GET, B[:4]), (_, "a", _, A[4:]), (_, "b", _, B[4:])],
        BOTH,
    ),
    "interleaved by id under one index": (
        [(0, "a", GET, A[:4]), (0, "b", GET, B[:4]), (0, "a", GET, A[4:]), (0, "b", _, B[4:])],
        BOTH,
    ),
    "a new id each time": (
        [(0, "a", GET, A[:4]), (0, "b", _, A[4:7]), (0, "c", GET, A[7:])],
        BOTH[:1],
    ),
    "a new index each time": (
        [(0, "a", GET, A[:4]), (1, _, _, A[4:7]), (2, "a", GET, A[7:])],
        BOTH[:1],
    ),
    "a header, then the name with a new index each time": (
        [(0, "a", GET, ""), (1, "a", GET, A[:7]), (2, "a", GET, A[7:])],
        BOTH[:1],
    ),
    "a header, then the name with a new id each time": (
        [(0, "a", GET, ""), (0, "b", GET, A[:7]), (0, "c", GET, A[7:])],
        BOTH[:1],
    ),
    "a header, then a call with its own id and index": (
        [(0, "a", GET, ""), (1, "b", GET, A)],
        [INVALID, weather("A")],
    ),
    "two headers with ids alone": (
        [(_, "a", GET, ""), (_, "b", GET, ""), (_, "a", _, A), (_, "b", _, B)],
        BOTH,
    ),
    "sent again as a header and arguments": (
        [(0, "a", GET, ""), (0, _, _, A), (1, "a", GET, ""), (1, _, _, A)],
        BOTH[:1],
    ),
    "sent again with other spacing": ([(0, "a", GET, A), (1, "a", GET, '{"city":"A"}')], BOTH[:1]),
    "sent again with no arguments": ([(0, "a", LIST, "{}"), (1, "a", LIST, "")], [ALERTS]),
    "one id for two calls": ([(0, "a", GET, A), (1, "a", GET, B)], BOTH),
    "the same call twice with no ids": ([(0, _, GET, A), (1, _, GET, A)], [weather("A")] * 2),
    "all arguments under index 0": (
        [(0, "a", GET, ""), (0, _, _, A), (1, "b", GET, ""), (0, _, _, B[:4]), (0, _, _, B[4:])],
        BOTH,
    ),
    "the index only at first": (
        [(0, "a", GET, ""), (_, _, _, A), (1, "b", GET, ""), (_, _, _, B)],
        BOTH,
    ),
    "the name last": ([(0, "a", _, A), (0, _, GET, ""), (1, "b", _, B), (1, _, GET, "")], BOTH),
    "the id first": ([(0, "a", _, ""), (0, _, GET, A), (1, "b", _, ""), (1, _, GET, B)], BOTH),
    "no name at all": ([(0, "a", _, A)], [UNKNOWN]),
    "a growing name": ([(0, "a", "get", ""), (0, _, "get_w", ""), (0, _, GET, A)], BOTH[:1]),
    "an empty fragment": ([(0, "a", GET, A), (1, _, "", "")], BOTH[:1]),
    "braces in a string": (
        [(0, _, GET, '{"city": "\\"}'), (0, _, GET, '{"}')],
        [weather('"}{')],
    ),
    "snapshots": ([(0, "a", GET, A[:n]) for n in (2, 8, 11, 99, 99)], BOTH[:1]),
    "snapshots that stop early": ([(0, "a", GET, A[:n]) for n in (2, 8, 11)], [TRUNCATED]),
    "a snapshot or a nested object": ([(0, "a", GET, A[:8]), (0, _, _, A)], [TRUNCATED]),
    "pieces, then the whole": ([(0, "a", GET, A[:8]), (0, _, _, A[8:]), (0, _, _, A)], BOTH[:1]),
}


@pytest.mark.parametrize(("fragments", "expected"), STREAMS.values(), ids=STREAMS)
def test_fragments_find_their_calls(fragments, expected):
    pieces = [fragment(index, id, name=name, arguments=text) for index, id, name, text in fragments]
    assert verdicts(replied(*pieces, finish())) == expected


def test_a_well_formed_stream_has_no_repairs_and_a_mended_one_says_what_they_were():
    reply = replied(
        fragment(0, "a", name=GET, arguments=A[:4]),
        fragment(0, arguments=A[4:]),
        fragment(0, "b", name="get_"),
        fragment(0, name="weather"),
        fragment(5, arguments=B),
        finish(),
    )
    assert (reply.repairs, reply.calls[0].repairs) == ([], [])
    assert reply.calls[1].repairs == [
        "told it from an earlier call with the same index",
        "joined the pieces of the name",
        "joined fragments with different indexes",
    ]


@pytest.mark.parametrize("end", [b"", DONE])
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        (GET, A, weather("A")),
        (GET, A[:-1], TRUNCATED),
        (GET, "{}", TRUNCATED),
        (LIST, "", TRUNCATED),
        (LIST, "{}", ALERTS),
    ],
)
def test_with_no_finish_reason_only_a_call_that_is_surely_whole_runs(
    name, arguments, expected, end
):
    assert verdicts(replied(fragment(name=name, arguments=arguments), end)) == [expected]


@pytest.mark.parametrize(("reason", "first"), [("length", "truncated"), ("stop", "")])
def test_a_write_whose_arguments_may_have_been_yet_to_come_does_not_run(reason, first):
    pieces = fragment(0, name="f"), fragment(1, name="f", arguments='{"id": 1}'), finish(reason)
    assert replied(*pieces, session=started(write("f")).session).calls[0].refusal.error == first


@pytest.mark.parametrize("again", ["", '{"id":1}'])
def test_a_write_that_is_sent_again_under_its_id_is_dropped_with_a_repair(again):
    sent = [("a", '{"id": 1}'), ("a", again), ("b", '{"id": 2}')]
    pieces = [fragment(n, id, name="f", arguments=text) for n, (id, text) in enumerate(sent)]
    first, second = replied(*pieces, finish(), session=started(write("f")).session).calls
    assert first.repairs == ["dropped a repeat of the call under the same id"]
    assert (second.number, second.id, second.repairs) == (2, "b", [])
