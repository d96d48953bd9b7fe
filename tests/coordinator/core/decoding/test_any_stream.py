"""What holds for every stream: its cuts do not matter, and it cannot break or stall the decoder."""

import json
import os
import time
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import read, started
from tests.coordinator.core.streams import (
    CASES,
    DONE,
    delta,
    finish,
    fragment,
    replied,
    stream_of,
)
from toolrail_coordinator.core.replies import ModelError
from toolrail_coordinator.core.typed_answer import read_answer

RECORDED = os.environ.get("TOOLRAIL_TEST_STREAMS")


def cut(whole, places):
    return [whole[start:end] for start, end in pairwise([0, *sorted(places), None])]


def recut(choice, places):
    """The same chunk as several, with its text or its arguments cut at these places."""
    match choice["delta"]:
        case {"content": str(text)}:
            deltas = [{"content": piece} for piece in cut(text, places)]
        case {"tool_calls": [{"function": {"arguments": str(text)} as function} as opening]}:
            first, *rest = cut(text, places)
            fragments = [opening | {"function": function | {"arguments": first}}]
            fragments += [{"index": opening["index"], "function": {"arguments": a}} for a in rest]
            deltas = [{"tool_calls": [each]} for each in fragments]
        case _:
            return [choice]
    return [*({"delta": each} for each in deltas), choice | {"delta": {}}]


@seeded
@given(st.lists(st.integers(0, 40), max_size=3), st.lists(st.integers(0, 900), max_size=5))
def test_no_case_depends_on_where_its_text_or_its_bytes_are_cut(in_text, in_bytes):
    for case in CASES[len(in_bytes) % 3 :: 3]:
        stream = stream_of(each for choice in case["chunks"] for each in recut(choice, in_text))
        assert replied(*cut(stream, in_bytes)) == replied(stream_of(case["chunks"])), case["id"]


TOKENS = [
    *"{}[]():,;='\"`\\\n >.?\0\ud800é1",
    *("<tool_call>", "</tool_call>", "<function=", "</function>", "<parameter=", "</parameter>"),
    *("[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "<think>", "</think>", "```", "null", "1e999"),
    *("save_note", "text", '{"name":', '"save_note"', ',"arguments":', '{"text":', '"x"', "}}"),
]
texts = st.lists(st.sampled_from(TOKENS), max_size=12).map("".join)
fragments = st.builds(
    fragment,
    index=st.sampled_from([None, 0, 1, "0", [0]]),
    id=st.sampled_from([None, "a", "b", "\ud800"]),
    name=st.sampled_from([None, "save_note", "list_alerts", "save_", "\ud800"]),
    arguments=texts,
)
chunks = fragments | st.builds(delta, content=texts) | st.builds(delta, reasoning=texts)


@seeded
@given(st.lists(chunks, max_size=4), st.sampled_from([finish(), finish("length"), DONE, b""]))
def test_any_stream_is_a_model_error_or_a_reply_that_can_be_stored_and_sent_back(pieces, end):
    try:
        reply = replied(*pieces, end)
    except ModelError:
        return
    assert type(reply).FromString(reply.SerializeToString()) == reply
    assert len({call.id for call in reply.calls}) == len(reply.calls)
    for call in reply.calls:
        assert call.name
        assert isinstance(arguments := json.loads(call.arguments), dict)
        assert call.refusal.error or call.name == "list_alerts" or "text" in arguments


@seeded
@given(texts)
def test_any_text_is_an_answer_or_a_fault(text):
    answer, fault = read_answer(text, "{}")
    assert (answer + (fault or "")).encode()
    assert answer == "" if fault else json.dumps(json.loads(answer), allow_nan=False)


HOSTILE = [
    *("{", "[", '"', "`", "` ``\n\n", " ", "\n", "\\", "1", "a", ": ", '{"a":1}', '{"\n', "[a(\n"),
    *("<tool_call>", "a <tool_call>{} ", "<function=a>\n", "[TOOL_CALLS] ", "</think>", "<think>"),
    *("a <code>", "<a ", "<a>", "- ", " '", "<tool_call>{}</tool_call>,"),
]


@pytest.mark.parametrize("unit", HOSTILE)
def test_the_time_to_read_hostile_text_grows_no_faster_than_its_length(unit):
    def seconds(size):
        text = unit * (size // len(unit)) + "\n<tool_call>"
        chunks = delta(content=text), fragment(name="save_note", arguments=text), finish()
        began = time.process_time()
        replied(*chunks)
        read_answer(text, "{}")
        return time.process_time() - began

    assert seconds(32_000) < 0.3 + 24 * seconds(4000)  # the slack is for a garbage collection


@pytest.mark.skipif(not RECORDED, reason="TOOLRAIL_TEST_STREAMS names no folder of recordings")
def test_streams_recorded_from_hosted_models_need_no_repair():
    """Each line of the folder's .jsonl files has a request's `tools` and the response's `sse`."""
    files = Path(RECORDED).glob("*.jsonl")
    recordings = [json.loads(line) for path in files for line in path.read_bytes().splitlines()]
    assert recordings
    for each in recordings:
        tools = [read(t["function"]["name"], t["function"]["parameters"]) for t in each["tools"]]
        reply = replied(each["sse"].encode(), session=started(*tools).session)
        assert [[c.id, c.name, c.arguments] for c in reply.calls] == by_index(each["sse"]) != []
        assert not any(call.repairs or call.refusal.error for call in reply.calls)


def by_index(sse):
    """The calls of a well-formed stream, put together without the decoder."""
    calls = {}
    for line in sse.splitlines():
        for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
            for each in choice["delta"].get("tool_calls") or ():
                function = each["function"]
                call = calls.setdefault(each["index"], [each.get("id"), function.get("name"), ""])
                call[2] += function["arguments"]
    return list(calls.values())
