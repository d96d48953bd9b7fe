import json

from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.coordinator_pb2 import GetExcerptResponse
from toolrail_gateway.console.bars import Span, lay_out
from toolrail_gateway.console.formats import tokens
from toolrail_gateway.console.timeline import Timeline

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
documents = st.lists(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text('a"\\:,{ ]\n'),
        lambda inner: st.lists(inner) | st.dictionaries(st.text('a":\\'), inner),
        max_leaves=8,
    ),
    max_size=3,
)
spans = st.builds(
    lambda kind, start, length: Span(kind, start, None if length is None else start + length),
    st.sampled_from(["queued", "person", "ran"]),
    st.floats(0, 100),
    st.none() | st.floats(-1, 1e6),
)


def laid_out(text):
    return "".join(part for _, part in tokens(text))


@seeded
@given(documents)
def test_json_is_indented_as_python_would(value):
    assert laid_out(json.dumps(value, separators=(",", ":"))) == json.dumps(value, indent=2)


def test_numbers_stay_as_written_and_other_text_is_left_alone():
    assert laid_out("[249.00,1e400]") == "[\n  249.00,\n  1e400\n]"
    assert laid_out("[not, json]") == "[not, json]"


@seeded
@given(st.lists(st.lists(spans, max_size=4), max_size=4))
def test_bars_stay_on_their_track_in_the_order_of_time(rows):
    bars = [bar for row in lay_out(rows, since=0, now=50)[0] for bar in row]
    assert all(0 <= bar.left < bar.left + bar.width <= 100.02 for bar in bars)
    lefts = [bar.left for bar in sorted(bars, key=lambda bar: bar.span.start)]
    assert lefts == sorted(lefts)


def test_a_day_of_waiting_leaves_room_for_the_work():
    ((_, work),), seconds = lay_out([[Span("person", 0, 86400), Span("ran", 86400, 86401)]], 0, 0)
    assert work.width > 50 and seconds == 86401


def test_a_retried_call_shows_each_wait_and_attempt_although_a_workers_clock_is_ahead():
    def ran(start, end):
        return pb.Outcome(start_time={"seconds": start}, end_time={"seconds": end})

    log = {
        10: {"model_replied": {"calls": [{"number": 1}]}},
        11: {"attempt_sent": {"call": 1}},
        15: {"attempt_failed": {"call": 1, "outcome": ran(13, 14)}},
        16: {"attempt_sent": {"call": 1}},
        20: {"call_ended": {"call": 1, "outcome": ran(117, 120)}},
    }
    events = [pb.Event(time={"seconds": at}, **kind) for at, kind in log.items()]
    ((row,),) = (step.rows for step in Timeline(GetExcerptResponse(events=events)).entries)
    assert [(each.kind, each.start, each.end) for each in row.spans] == [
        ("queued", 11, 13),
        ("failed", 13, 14),
        ("queued", 16, 17),
        ("ran", 17, 20),
    ]
