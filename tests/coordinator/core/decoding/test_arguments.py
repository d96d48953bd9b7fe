import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import started, write, written
from toolrail_coordinator.core.decoding.literals import CutOffError, read_whole
from toolrail_coordinator.core.validation import review

EXACT = f"[1.10,0.{'123' * 10},{10**40},-0.0]"
INTEGER, STRING, NULL = ({"type": kind} for kind in ("integer", "string", "null"))


def reviewed(arguments, a=None, **more):
    schema = {"type": "object", "properties": {"a": a or {}, "b": {}}} | more
    return review(started(write("f", schema)).session, [written("f", arguments, "id")], "stop")[0]


def shape(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("text", "repaired"),
    [
        ("null", "{}"),
        ('""', "{}"),
        ("{}{}", "{}"),
        (json.dumps(json.dumps('{"a": 1}')), '{"a":1}'),
        ('{"a": 1, "b": 2}\n{"b":2,"a":1}', '{"b":2,"a":1}'),
        ('{} {"a": 1}{}', '{"a":1}'),
        ('```json\n{"a": 1}\n```', '{"a":1}'),
        ('{"a": [1, ], }', '{"a":[1]}'),
        ("{a: 1}", '{"a":1}'),
        (
            "{'a': (True, None), 'b': 'it\\'s \"True\",}'}",
            '{"a":[true,null],"b":"it\'s \\"True\\",}"}',
        ),
        ("{'a': '\\xe9\\U0001f600\\ud83d\\ude00'}", '{"a":"é😀😀"}'),
        ("{'a': '''x'\ny'''}", '{"a":"x\'\\ny"}'),
        ('{"a": "\0"}', '{"a":"\\u0000"}'),
        (f"{{'a': {EXACT}}}", f'{{"a":{EXACT}}}'),
    ],
)
def test_text_with_one_reading_is_repaired_and_the_log_says_so(text, repaired):
    call = reviewed(text)
    assert (call.arguments, call.raw_arguments, call.refusal.error) == (repaired, text, "")
    assert call.repairs


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1}{"a": true}',
        '{"a": 1} please',
        '{"a": 1}}',
        '{"a": 1 "b": 2}',
        '{"a": [1,, 2]}',
        '{"a": 007}',
        '{"a": 1_000}',
        '{"a": 1 + 1}',
        '{"a": Paris}',
        '{"a": "x" "y"}',
        '{"a": ("x")}',
        '{"a": {1, 2}}',
        '{"a": "C:\\new\\dir"}',
        "{'a': '\\/'}",
        "{'a': 'it's'}",
        "{'a': float('nan')}",
        "{'a': __import__('os').getpid()}",
        "{'a': nan}",
        "{'a': 1, \"a\": 1}",
        "{1: 2}",
        '{"a": 1e-999}',
        '{"a": 0e99999999999999999999}',
        '"Paris"',
        "[]",
        "0",
    ],
)
def test_text_with_no_reading_or_two_is_refused(text):
    call = reviewed(text)
    assert (call.refusal.error, call.arguments, call.raw_arguments) == (
        "invalid_arguments",
        "{}",
        text,
    )


@pytest.mark.parametrize("text", ['{}{"a', '{"a": 1}{"a": 1', "{'a': Tr", '{"a": 1.', '"{\\"a'])
def test_text_that_stops_early_is_never_completed(text):
    assert reviewed(text).refusal.error == "truncated"


@pytest.mark.parametrize(
    ("schema", "value", "converted"),
    [
        (INTEGER, f'"{10**40}"', str(10**40)),
        ({"type": "number"}, '"1.10"', "1.10"),
        ({"type": "boolean"}, '"False"', "false"),
        (STRING, "42", '"42"'),
        ({"enum": [1, 2]}, '"2"', "2"),
        ({"const": True}, '"true"', "true"),
        ({"type": ["integer", "null"]}, '"null"', "null"),
        ({"anyOf": [INTEGER, NULL]}, '"3"', "3"),
        ({"oneOf": [INTEGER, {"const": "all"}]}, '"3"', "3"),
        ({"allOf": [INTEGER, {"minimum": 1}]}, '"3"', "3"),
        ({"type": "array", "items": INTEGER}, '"[\\"1\\", 2]"', "[1,2]"),
        ({"anyOf": [shape(n=INTEGER), NULL]}, '{"n":"3"}', '{"n":3}'),
        ({"anyOf": [shape(n=INTEGER), shape(m=STRING)]}, '{"n":"3","m":null}', None),
        ({"$ref": "#/$defs/box"}, '{"n":"3","colour":null}', '{"n":3}'),
        (INTEGER, '"007"', None),
        (INTEGER, '"1.5"', None),
        (INTEGER, '"1,000"', None),
        (INTEGER, '"3 kg"', None),
        (INTEGER, '"\u0663"', None),
        (INTEGER, '""', None),
        (INTEGER, "true", None),
        (INTEGER | {"maximum": 2}, '"3"', None),
        ({"type": "number"}, '"NaN"', None),
        ({"type": "boolean"}, "1", None),
        ({"type": "boolean"}, '"yes"', None),
        ({"enum": [1]}, '"true"', None),
        (STRING, "1.10", None),
        (STRING, "true", None),
        ({"type": "array"}, '"work"', None),
        ({"items": INTEGER}, "[1,null]", None),
        ({"additionalProperties": INTEGER}, '{"x":null}', None),
        (shape(n=INTEGER), '{"n":null}', None),
        ({"type": "object"}, '"{\\"x\\":1,\\"x\\":2}"', None),
        (
            {"anyOf": [shape(n=INTEGER, m=STRING), shape(n=STRING, m=INTEGER)]},
            '{"n":"1","m":"2"}',
            None,
        ),
    ],
)
def test_a_type_changes_only_if_that_is_lossless_and_the_only_way(schema, value, converted):
    box = {"properties": {"n": INTEGER, "colour": {"$ref": "#/$defs/colour"}}}
    definitions = {"$defs": {"box": box, "colour": {"enum": ["red"]}}}
    text = f'{{"a":{value},"b":{EXACT}}}'
    call = reviewed(text, schema, **definitions)
    if converted:
        assert (call.arguments, call.refusal.error) == (f'{{"a":{converted},"b":{EXACT}}}', "")
        assert call.raw_arguments == text
        assert call.repairs[0].startswith(("converted a", "left out a"))
    else:
        assert (call.arguments, call.refusal.error, call.repairs) == (text, "invalid_arguments", [])


@pytest.mark.parametrize("value", ['"3"', "3", "null", '"null"'])
def test_a_value_that_the_schema_allows_is_left_alone_beside_a_repair(value):
    properties = {"a": {"anyOf": [INTEGER, STRING, NULL]}, "b": INTEGER}
    call = reviewed(f'{{"a":{value},"b":"1"}}', properties=properties)
    assert (call.arguments, call.repairs) == (f'{{"a":{value},"b":1}}', ["converted b to integer"])


def test_an_undeclared_null_is_not_dropped():
    assert "'c'" in reviewed('{"c": null}').refusal.message


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars | st.text(), lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=6
)


@seeded
@given(values, st.sampled_from([json.dumps, repr]))
def test_json_and_python_are_read_as_their_own_parsers_would_and_no_prefix_is(value, spell):
    text = spell({"a": value})
    assert read_whole(text) == json.loads(json.dumps({"a": value}), parse_float=Decimal)
    for end in range(len(text)):
        with pytest.raises(CutOffError):
            read_whole(text[:end])
