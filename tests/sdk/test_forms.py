import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail.forms import FormError, read_calls
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.scopes import Offer

OPENAI = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
ANTHROPIC = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
ITEM = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
LANGCHAIN = {"type": "tool_call", "id": "a", "name": "f", "args": {}}
TEXT = {"type": "text", "text": "And then"}
WORDS = st.sampled_from(
    [
        *OPENAI,
        *ANTHROPIC,
        *ITEM,
        "tool_use",
        "choices",
        "message",
        "tool_calls",
        "content",
        "\ud800",
    ]
)
VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@pytest.mark.parametrize(
    ("value", "is_cut_off"),
    [
        ({"content": [ANTHROPIC], "stop_reason": "max_tokens"}, True),
        ({"content": [ANTHROPIC, TEXT], "stop_reason": "max_tokens"}, False),
        ({"content": [TEXT, ANTHROPIC], "stop_reason": "tool_use"}, False),
        ({"output": [{"type": "reasoning"}, ITEM], "status": "incomplete"}, True),
        ([ITEM | {"status": "incomplete"}], True),
        ({"message": {"tool_calls": [OPENAI]}, "finish_reason": "tool_calls"}, False),
        ([OPENAI, OPENAI], False),
        (
            {
                "tool_calls": [LANGCHAIN],
                "invalid_tool_calls": [],
                "response_metadata": {"finish_reason": "length"},
            },
            True,
        ),
    ],
)
def test_a_call_is_found_in_whatever_holds_it(value, is_cut_off):
    (call,) = read_calls(value).sent
    assert (call.id, call.name, call.arguments, call.is_cut_off) == ("a", "f", "{}", is_cut_off)


def test_calls_that_only_share_an_id_or_have_none_all_count():
    nameless = OPENAI | {"id": None}
    other = OPENAI | {"function": {"name": "g"}}
    assert [each.id for each in read_calls([OPENAI, other, nameless, nameless]).sent] == [
        "a",
        "a",
        "",
        "",
    ]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([OPENAI, ANTHROPIC], "different APIs"),
        ([OPENAI, {"name": "f"}], "Item 2"),
        ([{"type": "custom", "custom": {}}], "custom tool"),
        ({"choices": [{}, {}]}, "exactly one choice"),
        ({"role": "assistant", "content": "Hello.", "tool_calls": None}, "no calls"),
    ],
)
def test_what_is_not_a_batch_is_refused(value, words):
    with pytest.raises(FormError, match=words):
        read_calls(value)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(VALUES)
def test_any_json_is_calls_or_a_form_error(value):
    with suppress(FormError):
        assert read_calls(value).sent


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sets(st.text("a.-", min_size=1, max_size=4)), st.sampled_from(["", "agent:" + "x" * 58]))
def test_every_tool_has_one_plain_name_of_its_own(endings, prefix):
    offer = Offer(Tool(name=prefix + each, parameters="{}") for each in endings)
    assert sorted(offer.real_names.values()) == sorted(offer.tools)
    for plain, real in offer.real_names.items():
        assert re.fullmatch(r"[\w-]{1,64}", plain)
        assert offer.find(plain).name == offer.find(real).name == real
