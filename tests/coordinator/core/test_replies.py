import json
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.streams import DONE, decode, delta, event, finish, fragment
from toolrail.v1.event_pb2 import ModelReplied
from toolrail_coordinator.core import replies
from toolrail_coordinator.core.replies import ModelError, error_text

STREAMS = Path(__file__).parents[1] / "model" / "sglang"  # recorded from SGLang 1.0.1


def calls(reply):
    return [(call.id, call.name, call.arguments) for call in reply.calls]


def meaning(*pieces):
    try:
        reply = decode(*pieces)
    except ModelError as error:
        return error.failed
    text = ModelReplied(
        text=str(reply.text),
        reasoning=str(reply.reasoning),
        finish_reason=reply.finish_reason,
        usage=reply.usage,
    )
    return text, calls(reply)


def test_a_recorded_call_is_put_together():
    reply = decode((STREAMS / "required_strict_again.sse").read_bytes())
    arguments = '{"city": "Paris", "unit": "c"}'
    assert calls(reply) == [("call_54b17a2b619d4e65a7f7b791", "get_weather", arguments)]
    assert reply.finish_reason == "tool_calls"
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens) == (255, 38, 254)


def test_only_the_finish_reason_shows_that_a_recorded_call_was_cut_off():
    reply = decode((STREAMS / "required_truncated.sse").read_bytes())
    assert (reply.calls[0].arguments, reply.finish_reason) == ('{"city": ""}', "length")


def test_a_recorded_error_inside_a_stream_is_permanent():
    failed = meaning((STREAMS / "badref_tool.sse").read_bytes())
    assert "Failed to compile" in failed.message
    assert not failed.transient


@pytest.mark.parametrize("path", sorted(STREAMS.iterdir()), ids=lambda path: path.stem)
def test_a_recorded_stream_means_the_same_a_byte_at_a_time(path):
    stream = path.read_bytes()
    assert meaning(*(bytes([byte]) for byte in stream)) == meaning(stream)


@seeded
@given(st.lists(st.text()), st.sampled_from([b"\n", b"\r\n"]), st.lists(st.integers(0, 300)))
def test_text_survives_any_cuts_line_ends_and_comments(texts, line_end, cuts):
    chunks = [event({"choices": [{"delta": {"content": text}}]}, False) for text in texts]
    stream = b": ping\n\nevent: message\nid: 1\n".join([*chunks, finish()]).replace(b"\n", line_end)
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert str(decode(*pieces).text) == "".join(texts)


junk = st.sampled_from([None, True, -1, 2**70, 1.5, "", "x", "\ud800", [], [1], {}, {"x": 1}])


def loose(**fields):
    return st.fixed_dictionaries({}, optional={k: v | junk for k, v in fields.items()})


fragments = loose(index=st.integers(0, 1), id=junk, function=loose(name=junk, arguments=junk))
deltas = loose(content=junk, reasoning=junk, tool_calls=st.lists(fragments, max_size=2))
choices = st.lists(loose(delta=deltas, finish_reason=st.just("stop")), max_size=2)
chunks = (
    loose(choices=choices)
    | loose(usage=loose(prompt_tokens=junk, prompt_tokens_details=junk))
    | loose(error=loose(code=junk, message=junk))
    | junk
)
noise = st.binary(max_size=9) | st.sampled_from([b"data:", b"\n", b"\r\n", b"\xff", DONE])


@seeded
@given(st.lists(chunks.map(event) | noise, max_size=4), st.integers(0, 200))
def test_any_stream_is_a_reply_or_a_model_error_wherever_it_is_cut(events, cut):
    stream = b"".join([*events, finish()])
    assert meaning(stream[:cut], stream[cut:]) == meaning(stream)


@pytest.mark.parametrize("data", [b"<html>", b"[1]", b"\xff", b"[" * 100_000, b"1" * 5000], ids=len)
def test_data_that_is_no_chunk_is_a_transient_error(data):
    failed = meaning(b"data: " + data + b"\n\n")
    assert failed.transient
    assert "other than a chat completion" in failed.message


def test_a_surrogate_pair_may_be_split_between_chunks():
    reply = decode(
        delta(content="a\ud83d"),
        delta(content="\ude00"),
        fragment(name="f", arguments='{"a":"\ud83d'),
        fragment(arguments='\ude00"}'),
        finish(),
    )
    assert (str(reply.text), reply.calls[0].arguments) == ("a😀", '{"a":"😀"}')


@pytest.mark.parametrize("text", ["a\ud83d", "\ud83da", "\ude00a"], ids=ascii)
def test_half_of_a_surrogate_pair_becomes_a_replacement_character(text):
    expected = text.replace("\ud83d", "\ufffd").replace("\ude00", "\ufffd")
    assert str(decode(delta(content=text), finish()).text) == expected


def test_a_byte_order_mark_does_not_cost_the_first_chunk():
    assert str(decode(b"\xef\xbb", b"\xbf" + delta(content="a"), finish()).text) == "a"


def test_an_event_may_span_data_lines_and_lack_its_last_line_end():
    reply = decode(b'data:{"choices":\ndata: [{"delta":{"content":"a"},"finish_reason":"stop"}]}')
    assert str(reply.text) == "a"


def test_reasoning_is_kept_apart_from_the_text():
    reply = decode(delta(reasoning_content="a"), delta(reasoning="b"), delta(content="c"), DONE)
    assert (str(reply.reasoning), str(reply.text)) == ("ab", "c")


def test_whatever_follows_done_is_ignored():
    assert str(decode(delta(content="a"), DONE, delta(content="b"), b"data: ?\n\n").text) == "a"


@pytest.mark.parametrize("end", [finish()[:20], finish("abort") + DONE], ids=len)
def test_a_stream_that_breaks_off_is_a_transient_error(end):
    assert meaning(fragment(name="f", arguments="{}"), end).transient


@pytest.mark.parametrize(("code", "transient"), [(400, 0), (429, 1), (503, 1), ("busy", 1)])
def test_an_error_in_mid_stream_is_transient_by_its_code(code, transient):
    failed = meaning(delta(content="a"), event({"error": {"message": "No.", "code": code}}), DONE)
    assert failed.transient == transient
    assert failed.message.endswith("No.")


def test_text_that_just_ends_is_a_transient_error():
    assert meaning(delta(content="The total is 1")).transient


@seeded
@given(
    st.sampled_from([b"\n", b"\r", b"\r\n"]),
    st.sampled_from([b"\n\n", b"\n", b"\n\n\n", b"\n: ping\n", b"\n\nevent: ping\ndata: 1\n\n"]),
    st.sampled_from([b"data: ", b"data:", b"event: message\ndata: ", b"id: 1\nretry: 5\ndata: "]),
    st.booleans(),
    st.integers(1, 40),
)
def test_framing_does_not_change_the_reply(line_end, gap, opening, spans_lines, width):
    chunks = [delta(content="a\u2028é"), fragment(id="x", name="f", arguments="{}"), finish(), DONE]
    data = [each.removeprefix(b"data: ").strip() for each in chunks]
    data = [each.replace(b"[{", b"[\ndata: {") if spans_lines else each for each in data]
    stream = b"\xef\xbb\xbf" + gap.join(opening + each for each in data).replace(b"\n", line_end)
    pieces = [stream[at : at + width] for at in range(0, len(stream), width)]
    assert meaning(*pieces) == meaning(*chunks)


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (b"event: error\ndata: No.\n\n", True),
        (b'event: error\ndata: {"message": "No.", "code": 400}\n\n', False),
        (b'data: {"message": "No."}\nevent: error\n\n', True),
        (b'error: {"code": 500, "message": "No."}\n\n', True),
        (b'data: {"object": "error", "message": "No.", "code": 400}\n\n', False),
        (b'data: {"error": "No."}', True),
    ],
)
def test_an_error_is_seen_however_it_is_framed(error, transient):
    failed = meaning(fragment(name="f", arguments="{}"), finish(), error)
    assert failed.transient == transient
    assert "reported an error" in failed.message


@pytest.mark.parametrize("indent", [None, 2])
def test_a_completion_that_is_not_streamed_is_a_reply(indent):
    made = [{"id": id, "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
    choice = {"message": {"content": "a", "tool_calls": made}, "finish_reason": "tool_calls"}
    reply = decode(json.dumps({"choices": [choice]}, indent=indent).encode())
    assert (str(reply.text), calls(reply)) == ("a", [("a", "f", "{}"), ("b", "f", "{}")])


def test_a_closing_message_that_repeats_the_deltas_adds_nothing():
    again = event({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]})
    assert str(decode(delta(content="a"), again).text) == "a"


def test_older_and_rarer_spellings_of_a_delta_are_read():
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "a"}]
    reply = decode(delta(content=parts), delta(function_call={"name": "f", "arguments": "{}"}))
    assert (str(reply.text), calls(reply)) == ("a", [("", "f", "{}")])


def test_arguments_sent_as_an_object_keep_their_spelling():
    arguments = f'{{"a": 1.10, "a": {"9" * 5000}, "arguments": {{"b": NaN}}}}'
    chunk = fragment(name="f", arguments="here").replace(b'"here"', arguments.encode())
    assert decode(chunk).calls[0].arguments == arguments


@pytest.mark.parametrize("reasons", [["length", "stop"], ["MAX_TOKENS"], ["stop", "model_length"]])
def test_the_token_limit_is_never_lost_among_finish_reasons(reasons):
    assert decode(*map(finish, reasons)).finish_reason == "length"


def test_an_endless_stream_is_a_permanent_error(monkeypatch):
    monkeypatch.setattr(replies, "MAX_STREAM_BYTES", 100)
    assert not meaning(b"x" * 60, b"x" * 60).transient


@pytest.mark.parametrize(
    "body", ["No\nway", {"message": "No way"}, {"error": {"message": "No way"}}]
)
def test_an_error_body_may_be_flat_or_nested(body):
    assert error_text(body) == "No way"


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 3}, 3),
        ({"prompt_tokens": 3.5}, 0),
        ({"prompt_tokens": -1}, 0),
        ({"prompt_tokens": 10**30}, 0),
        ("many", 0),
    ],
)
def test_usage_that_cannot_be_read_is_ignored(usage, tokens):
    reply = decode(delta(content="Hi."), finish(), event({"choices": [], "usage": usage}), DONE)
    assert (str(reply.text), reply.usage.prompt_tokens) == ("Hi.", tokens)
