import json

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import read, started, write, written
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import built_ins, paging, people, repeats
from toolrail_coordinator.core.pinning import show_tools
from toolrail_coordinator.core.references import arguments_of

SECRET = "hunter2"


def session_with(schema, result, *, is_json=True):
    """r1 is the result, r2 a failure, and the memory key "a/b" holds a secret."""
    parameters = {"type": "object", "properties": {"x": schema, "n": {"type": "integer"}}}
    log = started(
        read("get"), write("use", parameters, by_reference=["x"]), built_ins.read_result("page")
    )
    log.reply(written("get"), written("get"))
    outcome = pb.Outcome(result=result, is_json=is_json, memory={"a/b": f'{{"k":"{SECRET}"}}'})
    log.append(pb.Event(call_ended=pb.CallEnded(call=1, outcome=outcome)))
    log.append(pb.Event(call_ended=pb.CallEnded(call=2, failure=pb.Failure(error="timeout"))))
    return log


def use(log, source, **more):
    return log.reply(written("use", json.dumps({"x": {"value_from": source}} | more)))[0]


@pytest.mark.parametrize(
    ("schema", "result", "is_json", "source", "value"),
    [
        ({}, '{"a":1}', True, "r1", '{"a":1}'),
        ({}, '{"a":1}', False, "r1", r'"{\"a\":1}"'),
        ({"type": "string"}, '{"a":1}', True, "r1", r'"{\"a\":1}"'),
        ({"type": "object"}, '{"a": 1}', False, "r1", '{"a": 1}'),
        ({}, '{"a":[0.10000000000000000000001]}', True, "r1/a/0", "0.10000000000000000000001"),
        ({}, '{"a/~":{"":7}}', True, "r1/a~1~0/", "7"),
        ({}, "", False, "r1", '""'),
        ({}, "x", False, "memory/a~1b/k", f'"{SECRET}"'),
    ],
)
def test_a_reference_gives_the_exact_value(schema, result, is_json, source, value):
    log = session_with(schema, result, is_json=is_json)
    assert arguments_of(log.session, use(log, source)) == f'{{"x":{value}}}'


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("r2", "is a failure"),
        ("r3", "names no result"),
        ("r0", "names no result"),
        ("result 1", "names nothing"),
        ("r1/b", "the keys 'a'"),
        ("r1/a/-1", "1 items"),
        ("r1/a/0", "breaks the schema"),
        ("memory/nope", "no key"),
        ("memory/a~1b/k", "breaks the schema"),
        ("memory/a~1b/j", "is missing"),
    ],
)
def test_a_bad_reference_is_refused_without_showing_memory(source, words):
    refusal = use(session_with({"type": "integer"}, '{"a":["7"]}'), source).made.refusal
    assert refusal.error == "invalid_arguments" and words in refusal.message
    assert SECRET not in refusal.message


def test_only_a_declared_parameter_takes_one():
    assert use(session_with({}, "7"), "r1", n={"value_from": "r1"}).made.HasField("refusal")


def test_a_repair_beside_a_reference_leaves_it_a_reference():
    call = use(log := session_with({}, "7"), "r1", n="3")
    assert json.loads(call.made.arguments) == {"x": {"value_from": "r1"}, "n": 3}
    assert json.loads(arguments_of(log.session, call)) == {"x": 7, "n": 3}


def test_a_reference_written_as_a_string_is_not_taken_for_the_value():
    log = session_with({"type": "string"}, "real", is_json=False)
    (call,) = log.reply(written("use", json.dumps({"x": '{"value_from": "r1"}'})))
    assert arguments_of(log.session, call) == '{"x":"real"}'


def test_a_repeat_of_an_unknown_write_is_known_by_its_value():
    log = session_with({}, "7")
    unknown = pb.CallEnded(call=use(log, "r1").number, failure=pb.Failure(error="outcome_unknown"))
    log.append(pb.Event(call_ended=unknown))
    same, other = log.reply(written("use", '{"x": 7}'), written("use", '{"x": 8}'))
    assert people.request(log.session, same, 0) and not people.request(log.session, other, 0)


def test_the_schema_for_a_grammar_allows_the_value_and_a_reference():
    parameters = {"type": "object", "properties": {"x": {"type": "string", "maxLength": 3}}}
    shown = show_tools([read("f", parameters, by_reference=["x"])])
    for schema in (shown.tools[0].shown_parameters, shown.grammar_schemas["f"]):
        fits = jsonschema_rs.validator_for(json.loads(schema)).is_valid
        assert fits({"x": "abc"}) and fits({"x": {"value_from": "r100"}}) and not fits({"x": {}})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"source": "r1/rows/1"}, '{"name":"Zoë"}'),
        ({"source": "r1/rows/1/name"}, "Zoë"),
        ({"search": "ZOË"}, "[r1, offset 0]"),
        ({"search": ".*"}, "Nothing matches"),
        ({"search": SECRET}, "Nothing matches"),
        ({"source": "memory/a~1b"}, "no key"),
        ({"source": "r1", "offset": 10**30}, "past the end"),
        ({}, "names nothing"),
    ],
)
def test_the_model_can_select_and_search_results_and_not_memory(arguments, words):
    log = session_with({}, '{"rows":[{},{"name":"Zoë"}]}')
    outcome = paging.read(log.session, log.reply(written("page", json.dumps(arguments)))[0])
    assert words in outcome.result + outcome.cause


def test_a_large_part_is_exact_and_is_compared_by_its_hash():
    rows = ",".join(f'{{"n":{n}.10,"s":"é\\""}}' for n in range(2000))
    log = session_with({}, f'{{"rows":[{rows}]}}')
    call = use(log, "r1/rows")
    assert arguments_of(log.session, call) == f'{{"x":[{rows}]}}'
    assert len(arguments_of(log.session, call, hashed=True)) < 100


@seeded
@given(st.text("rmemory/~01a.", max_size=12) | st.text(), st.text())
def test_no_source_or_result_makes_a_reference_raise(source, result):
    log = session_with({}, result, is_json=False)
    for name in (source, f"r1{source}"):
        call = use(log, name)
        assert call.made.HasField("refusal") or "x" in json.loads(arguments_of(log.session, call))
        log.append(pb.Event(call_ended=pb.CallEnded(call=call.number)))


@pytest.mark.parametrize("result", ['{"\\ud83d":1}', "[" * 400 + "]" * 400, "[NaN]"])
def test_json_that_no_tool_could_be_given_is_refused(result):
    assert use(session_with({"type": "integer"}, result, is_json=False), "r1").made.refusal.message


def test_a_fault_at_the_root_of_the_schema_quotes_no_value():
    log = session_with({}, "7")
    parameters = {"properties": {"x": {}, "n": {}}, "not": {"required": ["x", "n"]}}
    log.session.tools["use"].parameters = json.dumps(parameters)
    message = use(log, "memory/a~1b", n=1).made.refusal.message
    assert "/not" in message and SECRET not in message


@pytest.mark.parametrize(("values", "is_stuck"), [("123", False), ("111", True)])
def test_a_reference_repeats_only_if_its_value_does(values, is_stuck):
    log = session_with({}, "7")
    for value in ["1", *values]:
        call = use(log, "memory/a~1b")
        outcome = pb.Outcome(result="ok", memory={"a/b": value})
        log.append(pb.Event(call_ended=pb.CallEnded(call=call.number, outcome=outcome)))
    assert bool(repeats.repeated_calls(log.session, 3)) == is_stuck
