from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel, create_model

from tests.coordinator.core.sessions import started, write, written
from toolrail_coordinator.core.sameness import are_same
from toolrail_coordinator.core.validation import review


class Card(BaseModel):
    kind: Literal["card"]
    fee: Decimal = Decimal("1.50")


class Cash(BaseModel):
    kind: Literal["cash"]
    fee: Decimal = Decimal(0)


ENDLESS = {"type": "object", "properties": {"a": {"$ref": "#", "default": {}}}}


def calls(hint, *values):
    schema = hint if hint is ENDLESS else create_model("M", a=(hint, ...)).model_json_schema()
    tool = write("f", schema, keys=["{a}"])
    made = review(started(tool).session, [written("f", f'{{"a":{v}}}') for v in values], "stop")
    assert not any(call.refusal.error for call in made)
    return tool, *made


@pytest.mark.parametrize(
    ("hint", "first", "second"),
    [
        (Decimal, "10.5", '"10.50"'),
        (Decimal | None, "10", '"10.0"'),
        (int | str, "7", '"7"'),
        (float, "0.1", "0.10000000000000000001"),
        (dict[str, list[Decimal]], '{"x":[1.5]}', '{"x":["1.5"]}'),
        (set[str], '["x","y"]', '["y","x"]'),
        (list[Card], '[{"kind":"card"}]', '[{"fee":1.5,"kind":"card"}]'),
        (Card | Cash, '{"kind":"cash"}', '{"kind":"cash","fee":0}'),
        (ENDLESS, "{}", "{ }"),
    ],
)
def test_what_the_tool_takes_for_one_value_is_the_same_call_on_the_same_key(hint, first, second):
    tool, first, second = calls(hint, first, second)
    assert are_same(tool, first, second)
    assert first.keys == second.keys


@pytest.mark.parametrize(
    ("hint", "first", "second"),
    [
        (Decimal, "0.1", "0.10000000000000000001"),
        (str, '"10.5"', '"10.50"'),
        (int | str, "7", '"007"'),
        (Any, "1", "true"),
        (list[str], '["x","y"]', '["y","x"]'),
        (Card | Cash, '{"kind":"cash"}', '{"kind":"cash","fee":1.5}'),
    ],
)
def test_values_that_the_tool_tells_apart_differ(hint, first, second):
    tool, first, second = calls(hint, first, second)
    assert not are_same(tool, first, second)
    assert first.keys != second.keys


def test_ordinary_values_are_spelt_plainly_in_a_key():
    _, *made = calls(Any, '"A-17"', "7.0", "10.50", "1e-7", "null", '{"y":true,"x":["é"]}')
    expected = ["A-17", "7", "10.5", "1e-07", "null", '{"x":["é"],"y":true}']
    assert [key for call in made for key in call.keys] == expected
