import json

import pytest

from benchmarks.bfcl.answers import is_correct, reference_calls
from benchmarks.bfcl.cases import Case, json_schema
from benchmarks.bfcl.contract import fate, misfit, subjects_of
from benchmarks.bfcl.proxy import CONSTRAINED, UNCONSTRAINED, is_scored
from benchmarks.bfcl.publishing import without_clashes
from benchmarks.bfcl.scores import Score, interval, render, score
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.coordinator_pb2 import CallView
from toolrail.views import Call


def definition(name="f", required=(), **types):
    properties = {parameter: {"type": kind} for parameter, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": "", "parameters": schema}


def expecting(*answers, **options):
    return Case("case", "?", [definition(**options)], [("f", each) for each in answers])


def reply(*accepted, refused=()):
    calls = [pb.Call(name="f", arguments=json.dumps({"x": x})) for x in [*accepted, *refused]]
    for call in calls[len(accepted) :]:
        call.refusal.error = "invalid_arguments"
    return pb.ModelReplied(calls=calls)


ONE_AND_TWO = expecting({"x": [1]}, {"x": [2]}, x="integer")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("object", ["dict", "HashMap"]),
        ("array", ["array", "tuple", "Array", "ArrayList"]),
        ("number", ["float", "double"]),
        ("integer", ["integer", "long"]),
        ("string", ["string", "String", "char"]),
        ("boolean", ["boolean", "Boolean"]),
    ],
)
def test_types_get_their_json_names(ours, theirs):
    assert {json_schema({"type": each})["type"] for each in theirs} == {ours}


def test_types_are_mapped_at_every_depth_and_data_is_left_alone():
    def schema(mapping, sequence, real, anything):
        properties = {"type": {"type": sequence, "items": {"type": real}}, "items": anything}
        return {"type": mapping, "properties": properties, "default": {"type": "dict"}}

    theirs = schema("dict", "tuple", "float", {"type": "any"})
    assert json_schema(theirs) == schema("object", "array", "number", {})


def test_reference_calls_cover_every_value_and_omission():
    allowed = {"a": [1, 2, 3], "b": ["", False], "c": [[{"d": ["x", ""]}]], "e": []}
    assert reference_calls(allowed) == [
        {"a": 1, "c": [{"d": "x"}]},
        {"a": 2, "b": False, "c": [{}]},
        {"a": 3, "c": [{"d": "x"}]},
    ]
    assert reference_calls({}) == [{}]


@pytest.mark.parametrize(
    ("kind", "allowed", "right", "wrong"),
    [
        ("string", ["April 1, 2024", "x"], "april-1 2024", "April 2, 2024"),
        ("string", ["say 'hi'"], 'Say "hi"', "say hi"),
        ("integer", [5], 5, 5.0),
        ("integer", [5], 5, "5"),
        ("integer", [1], 1, True),
        ("boolean", [False], False, 0),
        ("number", [5.0], 5, 5.01),
        ("number", [5], 5.0, None),
        ("array", [["New York", "LA"]], ["newyork", "la"], ["LA", "New York"]),
        ("array", [[1, 2]], [1, 2], [1, 2, 2]),
        ("array", ["", [1]], [], [2]),
        ("object", [{"a": [1, 2], "b": ["", 3]}], {"a": 2}, {"b": 3}),
        ("object", [{"a": [1]}], {"a": 1}, {"a": 1, "b": 1}),
        ("array", [[{"a": ["X"]}, {"a": ["Y"]}]], [{"a": "x"}, {"a": "y"}], [{"a": "x"}] * 2),
    ],
)
def test_a_value_must_be_an_allowed_one(kind, allowed, right, wrong):
    case = expecting({"x": allowed}, x=kind)
    assert is_correct(case, [("f", {"x": right})])
    assert not is_correct(case, [("f", {"x": wrong})])


def test_a_parameter_may_be_left_out_only_if_the_answer_and_the_schema_both_allow_it():
    nothing = [("f", {})]
    assert is_correct(expecting({"x": [1, ""]}, x="integer"), nothing)
    assert not is_correct(expecting({"x": [1]}, x="integer"), nothing)
    assert not is_correct(expecting({"x": [1, ""]}, x="integer", required=["x"]), nothing)


def test_a_parameter_must_be_in_both_the_answer_and_the_schema():
    call = [("f", {"x": 1})]
    assert not is_correct(expecting({}, x="integer"), call)
    assert not is_correct(expecting({"x": [1]}), call)


def test_calls_match_in_any_order_but_one_for_one():
    one, two = ("f", {"x": 1}), ("f", {"x": 2})
    assert is_correct(ONE_AND_TWO, [two, one])
    for calls in [], [one], [one, one], [one, two, two], [one, ("g", {"x": 2})]:
        assert not is_correct(ONE_AND_TWO, calls)
    assert is_correct(expecting({"x": [1, 2]}, {"x": [1]}, x="integer"), [one, two])


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([reply(1, 2)], Score(True, True, 1)),
        ([reply(1, 3)], Score(False, True, 1)),
        ([reply(1, 2, 2)], Score(False, True, 1)),
        ([reply(1, 2, refused=[3])], Score(False, False, 1)),
        ([reply(1, 2, refused=[3]), reply()], Score(False, False, 2)),
        ([reply(1, refused=[2]), reply(2)], Score(True, False, 2)),
        ([reply(1, refused=[2]), reply(1, 2)], Score(True, False, 2)),
        ([reply()], Score(False, False, 1)),
        ([], Score(False, False, 0)),
    ],
)
def test_a_run_is_scored_by_the_calls_that_ran(replies, expected):
    assert score(ONE_AND_TWO, replies) == expected


def test_without_self_correction_only_the_first_step_counts():
    corrected = [reply(refused=[1]), reply(1, 2)]
    table = render(
        {CONSTRAINED: [(ONE_AND_TWO, [reply(1, 2)])], UNCONSTRAINED: [(ONE_AND_TWO, corrected)]}
    )
    assert "| on | off | 100% (21 to 100) | 100% (21 to 100) | 1.00 |" in table
    assert "| off | on | 100% (21 to 100) | 0% (0 to 79) | 2.00 |" in table
    assert "| off | off | 0% (0 to 79) | 0% (0 to 79) | 1.00 |" in table
    assert "Self-correction, without constraints: 1 cases won, 0 lost." in table


def test_the_interval_is_wilsons():
    assert interval(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_the_model_is_asked_only_for_a_first_reply_or_a_correction():
    question, said = {"role": "user", "content": "?"}, {"role": "assistant", "content": None}
    ran = {"role": "tool", "content": '{"received":{"error":"a parameter"}}'}
    refused = {"role": "tool", "content": '{"error":"invalid_arguments"}'}
    assert is_scored([question])
    assert is_scored([question, said, refused, ran])
    assert is_scored([question, *[said, refused] * 2])
    assert not is_scored([question, said, refused, said, ran])
    assert not is_scored([question, *[said, refused] * 3])


def test_only_different_tools_of_one_name_are_kept_apart():
    f, other_f, g = definition(), definition(x="string"), definition("g")
    groups = without_clashes([[f], [other_f, g], [f, g]], lambda tools: tools)
    assert groups == [[[f], [f, g]], [[other_f, g]]]


def test_a_tool_that_is_in_several_cases_gets_all_their_calls():
    cases = [ONE_AND_TWO, expecting({"x": [2, 3]}, x="integer"), expecting({}, x="string")]
    calls = [list(each.calls) for each in subjects_of(cases)]
    assert calls == [['{"x": 1}', '{"x": 2}', '{"x": 3}'], ["{}"]]


def test_a_reference_call_may_not_fit_its_tool():
    schema = definition(x="integer")["parameters"]
    assert misfit(schema, {"x": 1}) is None
    assert "schema" in misfit(schema, {"x": "1"})
    assert "declare" in misfit(schema, {"y": 1})


@pytest.mark.parametrize(
    ("made", "result", "expected"),
    [
        ({}, '{"x":1}', "unchanged"),
        ({}, '{"x":1.0}', "altered on the way"),
        ({"arguments": '{"x":1}'}, '{"x":1}', "repaired"),
        ({"repairs": ["x was text"]}, '{"x":1}', "repaired"),
    ],
)
def test_any_change_to_a_call_is_noticed(made, result, expected):
    text = '{"x": 1}'
    view = CallView(
        call=pb.Call(**{"arguments": text} | made),
        ended=True,
        attempts=[pb.Outcome(result=f'{{"received":{result}}}')],
    )
    assert fate(Call(view), text) == expected
