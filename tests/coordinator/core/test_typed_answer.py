import json

import pytest

from toolrail_coordinator.core.typed_answer import read_answer

ORDER = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "total": {"type": "number"}, "note": {}},
    "required": ["id"],
}


def read(text, schema=ORDER):
    return read_answer(text, json.dumps(schema))


@pytest.mark.parametrize(
    "text",
    [
        '{"id": 1}',
        ' {"id": 1}\n',
        '```json\n{"id": 1}\n```',
        'Here it is: {"id": 1}. Anything else?',
        'See [the policy](x), note [1] and {braces}.\n{"id": 1}',
        '{"id": 1}\nOnce more: {"id":1}',
        '<think>Perhaps {"id": 2}, or {"id": </think>{"id": 1}',
        'Perhaps {"id": 2}.\n</think>\n{"id": 1}',
        'Given {"query": "x"}, it is {"id": 1}',
        '{"id": 1}\nSee note [1].',
    ],
)
def test_the_one_value_that_fits_is_found_as_written(text):
    assert read(text) == ('{"id": 1}', None)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "no JSON value"),
        ("I could not find it.", "no JSON value"),
        ('<think>{"id": 1}', "no JSON value"),
        ('{"id": 1} or {"id": 2}', "2 different"),
        ('{"id": 1, "note": true} or {"id": 1, "note": 1}', "2 different"),
        ('Draft: {"id": 1}\nFinal:\n```json\n{"id": "two"}\n```', 'not of type "integer"'),
        ('{"order": {"id": 1}}', '"id" is a required'),
        ('{"order": {"id": 1}', "stops before its end"),
        ('[{"id": 1}, {"id"', "stops before its end"),
        ('{"a": oops, "b": {"id": 1}}', "expected a value"),
        ('{"a": "x"}", "b": {"id": 1}}', "never opened"),
        ('[see {"id": 1}', "never closed"),
        ('[see {"id": 1}]', "no JSON value"),
        ('{"id": 1} No, sorry: {"id": 2', "stops before its end"),
        ('{"id": 1, "total": NaN}', "not a finite number"),
        ('{"id": 1, "id": 1}', "one key twice"),
        ('{"id": 1, "note": "\\ud800"}', "surrogate"),
        ('{"id": "007"}', 'not of type "integer"'),
        pytest.param('{"id": 1, "note": ' + "[" * 100 + "]" * 100 + "}", "nested", id="deep"),
    ],
)
def test_anything_with_no_reading_or_two_is_a_fault(text, fault):
    answer, said = read(text)
    assert answer == ""
    assert fault in said


def test_every_fault_is_named_at_once():
    _, said = read('{"total": "much", "colour": 1}')
    assert all(word in said for word in ('"id"', "total: ", "'colour'", "Allowed: id, total, note"))


def test_a_repair_leaves_other_numbers_exact():
    total = "1." + "1" * 30 + "0"
    text = f"{{'id': '{10**40}', 'total': {total}, 'note': [1.10, None],}}"
    assert read(text) == (f'{{"id":{10**40},"total":{total},"note":[1.10,null]}}', None)


def test_the_end_of_thinking_inside_a_value_is_only_text():
    text = '{"id": 1, "note": "</think>"}'
    assert read(text) == read(f"```\n{text}\n```") == (text, None)


@pytest.mark.parametrize(
    ("text", "kind", "answer"),
    [
        ("42", "integer", "42"),
        ('"42"', "integer", "42"),
        ("Counting 3 boxes of 14.\nTotal: 42", "integer", "42"),
        ("About 3 million.", "integer", ""),
        ("007", "integer", ""),
        ("Total: 1,234", "integer", ""),
        ("```\ntrue\n```", "boolean", "true"),
        ("That is not true", "boolean", ""),
        ('<think>Hm.</think> "yes"', "string", '"yes"'),
        ("null", "null", "null"),
        ("They are: [1, 2]", "array", "[1, 2]"),
        ("As in [3]:\n```json\n[1,\n 2]\n```", "array", "[1,\n 2]"),
        ("I could not find any ids, see [1].", "array", ""),
        ("- [ ] check it", "array", ""),
        ("[1] Smith, 2020", "array", ""),
        ("Draft: [1]\nNo, it is [1, 2].", "array", ""),
        ("They are [[1, 2], [3", "array", ""),
    ],
)
def test_the_root_may_be_of_any_type(text, kind, answer):
    found, fault = read(text, {"type": kind})
    assert (found, fault is None) == (answer, bool(answer))
