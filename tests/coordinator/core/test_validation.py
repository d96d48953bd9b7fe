import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import REQUEST, started, write, written
from toolrail_coordinator.core.decoding.values import MAX_DEPTH
from toolrail_coordinator.core.sameness import are_same
from toolrail_coordinator.core.schemas import Schema
from toolrail_coordinator.core.validation import review

ANYTHING = {"type": "object", "properties": {"a": {}, "b": {"default": 5}}}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def reviewed(arguments, parameters=ANYTHING, **options):
    session = started(write("f", parameters, **options)).session
    return review(session, [written("f", arguments)], "stop")[0]


def errors(calls):
    return [call.refusal.error for call in calls]


@pytest.mark.parametrize(
    "arguments",
    ['{ "a" : 1.10 }', f'{{"a":{10**400}}}', '{"a":"\\ud83d\\ude00 \\u0000"}', '{"a":"\\\\ud800"}'],
    ids=["spacing", "huge integer", "escapes", "escaped backslash"],
)
def test_good_arguments_are_kept_exactly_as_written(arguments):
    call = reviewed(arguments)
    assert (call.arguments, call.raw_arguments, call.HasField("refusal")) == (arguments, "", False)


@pytest.mark.parametrize("arguments", ["", " \n"])
def test_no_arguments_are_an_empty_object(arguments):
    call = reviewed(arguments)
    assert (call.arguments, call.HasField("refusal")) == ("{}", False)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ('{"a":1,"a":1}', "one key twice"),
        ('{"a":[{"x":1,"\\u0078":2}]}', "one key twice"),
        ('{"a":NaN}', "not a finite number"),
        ('{"a":-Infinity}', "not a finite number"),
        ('{"a":1e999}', "not a finite number"),
        pytest.param(f'{{"a":{"9" * 5000}}}', "not valid JSON", id="endless integer"),
        ('{"a":"\\ud800"}', "surrogate"),
        ('{"\\uDC00":1}', "surrogate"),
        pytest.param('{"a":"\ud800"}', "surrogate", id="bare surrogate"),
        ("[1]", "must be a JSON object"),
        ('{"a":1}{"a":2}', "not valid JSON"),
    ],
)
def test_ambiguous_arguments_are_refused_and_kept_out_of_the_prompt(arguments, fault):
    call = reviewed(arguments)
    assert (call.refusal.error, call.arguments) == ("invalid_arguments", "{}")
    assert fault in call.refusal.message
    assert call.raw_arguments


def test_no_prefix_of_good_arguments_may_run():
    whole = '{"a": [1.5e3, true, null, "x\\u00e9\\n", {"k": -2}], "b": 10}'
    refusals = {reviewed(whole[:end]).refusal.error for end in range(1, len(whole))}
    assert refusals <= {"truncated", "invalid_arguments"}
    assert errors(map(reviewed, ['{"a', '{"a": "x', '{"a": 1', '{"a": [1, '])) == ["truncated"] * 4


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_the_last_call_of_a_cut_off_reply_is_truncated_though_it_looks_whole(reason):
    calls = review(started(write("f")).session, [written("f"), written("f")], reason)
    assert errors(calls) == ["", "truncated"]


@pytest.mark.parametrize(("depth", "refused"), [(MAX_DEPTH, 0), (MAX_DEPTH + 1, 1), (50_000, 1)])
def test_nesting_is_limited(depth, refused):
    call = reviewed('{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}")
    assert call.HasField("refusal") == refused


def test_width_does_not_count_as_depth():
    assert not reviewed(json.dumps({"a": [[]] * 500})).HasField("refusal")


def test_integers_past_64_bits_are_compared_exactly():
    schema = {"properties": {"a": {"type": "integer", "maximum": 2**70}}}
    calls = [reviewed(f'{{"a":{a}}}', schema) for a in (2**70, 2**70 + 1)]
    assert errors(calls) == ["", "invalid_arguments"]


@pytest.mark.parametrize("draft", [{}, DRAFT_7])
def test_an_undeclared_parameter_is_refused_by_name(draft):
    assert "'extra'" in reviewed('{"extra":1}', ANYTHING | draft).refusal.message


@pytest.mark.parametrize("draft", [{}, DRAFT_7])
@pytest.mark.parametrize(
    "opening", [{"additionalProperties": True}, {"allOf": [{"properties": {"extra": {}}}]}]
)
def test_a_schema_may_allow_more_than_its_own_properties(draft, opening):
    assert not reviewed('{"extra":1}', ANYTHING | draft | opening).HasField("refusal")


def test_every_fault_is_named_briefly():
    schema = {"properties": {"a": {"items": {"type": "integer"}}}, "required": ["b"]}
    message = reviewed(json.dumps({"a": [1, "x" * 10_000]}), schema).refusal.message
    assert "a.1: " in message
    assert 'is not of type "integer"' in message
    assert '"b" is a required' in message
    assert len(message) < 500


def test_a_reference_outside_the_schema_is_never_followed(tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for url in (f"http://127.0.0.1:{server.getsockname()[1]}/schema.json", path.as_uri()):
            with pytest.raises(ValueError, match=r"schema\.json"):
                Schema(json.dumps({"properties": {"a": {"$ref": url}}}))
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["Get_Order", "get_order ", "get_orders", ""])
def test_a_near_miss_name_is_refused_with_the_real_names(name):
    [call] = review(started(write("get_order")).session, [written(name)], "stop")
    assert call.refusal.error == "unknown_tool"
    assert call.refusal.message.endswith(": get_order.")


def test_the_nearest_names_come_first():
    session = started(*map(write, ["refund", "get_orders", "cancel", "get_order"])).session
    [call] = review(session, [written("GetOrder")], "stop")
    assert call.refusal.message == (
        "No tool is named 'GetOrder'. The nearest: get_order, get_orders. "
        "The others: refund, cancel."
    )


@pytest.mark.parametrize("closing", [{}, DRAFT_7, {"additionalProperties": False}])
def test_undeclared_parameters_are_named_with_the_other_faults_and_the_allowed_ones(closing):
    properties = {"a": {"enum": list("vwxyz")}, "b": {}, "c": {"type": "integer"}}
    schema = {"properties": properties, "required": ["b"]} | closing
    message = reviewed('{"a": "q", "c": "3", "day": 1, "hour": 2}', schema).refusal.message
    named = ['a: "q" is not one of ["v","w","x","y","z"]', '"b" is a required', "'day'", "'hour'"]
    assert [each for each in named if each not in message] == []
    assert "c: " not in message  # it has one reading, so it is no fault
    assert message.endswith("Allowed: a, b, c. Say what you are changing, then call again.")


def test_a_fault_inside_an_optional_object_is_named_by_its_path():
    address = {"type": "object", "properties": {"zip": {"maxLength": 2}}, "required": ["city"]}
    schema = {"properties": {"a": {"anyOf": [address, {"type": "null"}]}}}
    message = reviewed('{"a": {"zip": "123"}}', schema).refusal.message
    assert 'a.zip: "123" is longer' in message
    assert 'a: "city" is a required' in message


def test_decimals_are_compared_exactly():
    schema = {"properties": {"a": {"maximum": 0.3, "multipleOf": 0.1}}}
    calls = [reviewed(f'{{"a":{a}}}', schema) for a in ("0.30", "0.3" + "0" * 30 + "1")]
    assert errors(calls) == ["", "invalid_arguments"]


def test_a_key_is_made_from_the_repaired_value():
    schema = {"properties": {"a": {"type": "integer"}}}
    assert reviewed('{"a":"7.0"}', schema, keys=["x:{a}"]).keys == ["x:7"]


def test_calls_past_the_limit_are_denied():
    calls = review(started(write("f"), max_calls=2).session, [written("f")] * 3, "stop")
    assert errors(calls) == ["", "", "denied"]


def test_ids_are_kept_where_usable_and_always_distinct():
    ids = ["a", "a", "toolrail_4", ""]
    sent = [written("f", f'{{"id":{n}}}', id) for n, id in enumerate(ids)]
    calls = review(started(write("f")).session, sent, "stop")
    assert [call.id for call in calls] == ["a", "toolrail_2", "toolrail_4", "toolrail_4_"]


def test_keys_are_filled_in_once_from_arguments_and_defaults():
    call = reviewed('{"a":"{b}"}', keys=["x:{a}", "y:{b}", "y:{b}", "all"])
    assert call.keys == ["all", "x:{b}", "y:5"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('{"a":7}', '{"a":7.0}'),
        ('{"a":"é"}', '{"a":"\\u00e9"}'),
        ('{"a":1}', '{"b":5, "a":1}'),
        ('{"a":{"x":[1],"y":2}}', '{"a":{"y":2,"x":[1.0]}}'),
    ],
)
def test_two_spellings_are_the_same_call_on_the_same_key(first, second):
    first, second = (reviewed(each, keys=["{a}:{b}"]) for each in (first, second))
    assert are_same(write("f", ANYTHING), first, second)
    assert first.keys == second.keys


def test_calls_that_differ_in_the_last_digit_are_not_the_same():
    first, second = (reviewed(f'{{"a":{a}}}', keys=["{a}"]) for a in (10**30, 10**30 + 1))
    assert not are_same(write("f", ANYTHING), first, second)
    assert first.keys != second.keys


tokens = st.sampled_from([*'{}[]:,"\\\0\ud800é', '"a"', "1", "1e999", "null", '"\\ud800"', "\\u"])


@seeded
@given(st.lists(tokens, max_size=5).map("".join), st.booleans())
def test_whatever_the_model_writes_the_prompt_stays_json(text, as_value):
    log = started(write("f", ANYTHING, keys=["{a}"]))
    log.reply(written("f", f'{{"a":{text}}}' if as_value else text, id=text), written(text))
    reply = json.loads(log.session.prompt.body(REQUEST).decode())["messages"][-1]
    arguments = [json.loads(call["function"]["arguments"]) for call in reply["tool_calls"]]
    assert list(map(type, arguments)) == [dict, dict]
