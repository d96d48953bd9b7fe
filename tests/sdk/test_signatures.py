import enum
import functools
import json
import math
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, Optional

import pytest
from pydantic import BaseModel, Field, ValidationError

from toolrail import Context, tool
from toolrail_coordinator.core.schemas import Schema

Call = Context


class Color(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    y: int = 0


class Node(BaseModel):
    title: str
    children: list["Node"] = []


def taking(hint):
    def function(value): ...

    function.__annotations__ = {"value": hint}
    return tool(function)


def accepts(made, **arguments):
    return Schema(made.spec.parameters).accepts(arguments)


@pytest.mark.parametrize(
    ("hint", "good", "parsed", "bad"),
    [
        (int, 10**30, 10**30, "1"),
        (Color, "red", Color.RED, "RED"),
        (Literal["a", 1], 1, 1, "b"),
        (Optional[str], None, None, 1),  # noqa: UP045
        (Annotated[float, Field(gt=0)], 2, 2.0, 0),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (dict[str, list[int]], {"a": [1]}, {"a": [1]}, {"a": 1}),
        (date, "2024-02-29", date(2024, 2, 29), 20240229),
        (Decimal, 19.99, Decimal("19.99"), None),
        (Decimal, "0.12345678901234567890", Decimal("0.12345678901234567890"), []),
        (Point, {"x": 1}, Point(1), {"x": 1, "z": 2}),
        (
            Node,
            {"title": "a", "children": [{"title": "b"}]},
            Node(title="a", children=[Node(title="b")]),
            {"title": "a", "children": [{"title": "b", "extra": 1}]},
        ),
    ],
)
def test_a_hint_gives_both_the_schema_and_the_value(hint, good, parsed, bad):
    made = taking(hint)
    assert accepts(made, value=good)
    assert not accepts(made, value=bad)
    value = made.parse(json.dumps({"value": good}))["value"]
    assert (value, type(value)) == (parsed, type(parsed))


def test_a_rule_that_the_schema_leaves_open_is_checked_on_parsing():
    with pytest.raises(ValidationError, match="value"):
        taking(date).parse('{"value":"2023-02-29"}')


def test_a_plain_schema_has_nothing_that_only_costs_tokens():
    assert taking(str).parameters == {
        "type": "object",
        "properties": {"value": {"type": "string"}},
        "required": ["value"],
        "additionalProperties": False,
    }


def test_defaults_are_shown_and_filled_in_afresh():
    @tool
    def search(
        tags: Annotated[list[str], Field(default_factory=list)],
        page: int = Field(1, ge=1),
        color: Color = Color.RED,
        limit: float = math.inf,
    ): ...

    search.parse("{}")["tags"].append("stale")
    assert search.parse("{}") == {"tags": [], "page": 1, "color": Color.RED, "limit": math.inf}
    shown = {name: each.get("default") for name, each in search.parameters["properties"].items()}
    assert shown == {"tags": None, "page": 1, "color": "red", "limit": None}
    assert accepts(search)


def test_a_parameter_may_have_any_name():
    @tool
    def odd(schema: int, json: int, _x: int, model_config: int, self: int, title: int): ...

    arguments = dict.fromkeys(["schema", "json", "_x", "model_config", "self", "title"], 1)
    assert accepts(odd, **arguments)
    assert odd.parse(json.dumps(arguments)) == arguments


def test_an_alias_is_the_name_that_the_model_sees_described():
    @tool
    def send(from_: Annotated[str, Field(alias="from")]):
        """Send.

        Args:
            from_: The sender.
        """

    assert send.parameters["properties"]["from"]["description"] == "The sender."
    assert send.parse('{"from":"a"}') == {"from_": "a"}


@pytest.mark.parametrize(
    "hint",
    [Context, Context | None, Annotated[Context, "x"], "Call", "Optional[Call]", "absent.Context"],
    ids=str,
)
def test_the_context_is_found_however_it_is_hinted_and_hidden_from_the_model(hint):
    made = taking(hint)
    assert (made.context_parameter, made.parameters["properties"]) == ("value", {})


def test_postponed_hints_are_resolved_and_only_where_they_are_needed():
    source = """
from __future__ import annotations
from pydantic import BaseModel

class Context(BaseModel):
    topic: str

def find(context: Context) -> OnlyForTypeCheckers: ...
"""
    exec(source, names := {"__name__": __name__})
    made = tool(names["find"])
    assert made.context_parameter is None
    assert made.parse('{"context":{"topic":"a"}}')["context"].topic == "a"


def test_a_bound_method_is_a_tool_without_its_self():
    class Shop:
        stock = 3

        def count(self, ctx: Context, extra: "Point"):
            return self.stock + extra.x

    made = tool(Shop().count)
    assert (made.name, list(made.parameters["properties"])) == ("count", ["extra"])
    assert made(None, **made.parse('{"extra":{"x":1}}')) == 4


def test_a_decorated_function_is_read_through_its_wrapper():
    @tool
    @functools.cache
    def paint(color: "Color"):
        """Paint it."""
        return object()

    assert (paint.name, paint.description) == ("paint", "Paint it.")
    assert paint(**paint.parse('{"color":"red"}')) is paint(color=Color.RED)
