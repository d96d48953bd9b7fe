import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail.v1.event_pb2 import Call, Event, ModelReplied, TextDelta
from toolrail_gateway.openai.live_text import LiveText

CALL = '{"name": "read", "arguments": {}}'
TEXTS = st.lists(
    st.sampled_from(["a", "é", " ", "\n", "<b", "{", "[", "`", "f("]), max_size=10
).map("".join)
QUICK = settings(derandomize=True, max_examples=150, deadline=None)


def deltas(request, text, width=1):
    return [
        Event(text_delta=TextDelta(request=request, offset=at, text=text[at : at + width]))
        for at in range(0, len(text), width)
    ]


def replied(text, *, calls=False):
    return Event(model_replied=ModelReplied(text=text, calls=[Call()] if calls else []))


def stream(events, answer):
    text = LiveText()
    pieces = [*map(text.after, events), text.rest(answer)]
    return None if text.is_spoiled else [each for each in pieces if each]


def test_prose_goes_out_word_by_word():
    text = "See [this](x) now: 1 < 2"
    assert stream([*deltas(1, text), replied(text)], text) == [
        "See",
        " [this](x)",
        " now:",
        " 1",
        " <",
        " 2",
    ]


@pytest.mark.parametrize("width", [1, 3, 100])
@pytest.mark.parametrize(
    ("prose", "markup"),
    [
        ("Looking.", f"<tool_call>{CALL}</tool_call>"),
        ("Looking.", f"\n{CALL}"),
        ("Looking.", f"\n```json\n{CALL}\n```"),
        ("Looking.", f" [TOOL_CALLS] [{CALL}]"),
        ("", f"[\n  {CALL}]"),
        ("", 'read(label = "a b")'),
    ],
)
def test_a_call_in_the_text_is_never_sent(prose, markup, width):
    events = [*deltas(1, prose + markup, width), replied(prose, calls=True), replied("Done.")]
    assert "".join(stream(events, "Done.")) == f"{prose}\n\nDone.".lstrip()


def test_a_tools_result_that_ends_the_run_follows_what_was_said():
    assert stream([replied("Wait.", calls=True)], "Handed over.") == ["Wait.", "\n\nHanded over."]
    assert stream([replied("Wait.", calls=True), replied("", calls=True)], "Wait.") == ["Wait."]


@QUICK
@given(TEXTS, st.integers(1, 4))
def test_a_lone_reply_is_sent_exactly(text, width):
    assert "".join(stream([*deltas(1, text, width), replied(text)], text)) == text


@QUICK
@given(TEXTS, TEXTS)
def test_after_a_dropped_reply_the_stream_is_the_answer_or_is_spoiled(dropped, text):
    pieces = stream([*deltas(1, dropped), *deltas(2, text), replied(text)], text)
    assert (
        "".join(pieces).strip() == text.strip()
        if pieces is not None
        else not text.startswith(dropped)
    )
