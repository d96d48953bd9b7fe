import json

import pytest
from pydantic import BaseModel

from toolrail import Agent, namespace, tool
from toolrail.errors import DefinitionError


class Node(BaseModel):
    children: list["Node"]


@tool(effect="read")
def look(query: str) -> str:
    return query


def test_a_recursive_output_is_still_an_object():
    assert json.loads(Agent(name="a", output=Node).spec.output)["type"] == "object"


def test_a_namespace_renames_copies_that_can_still_be_called():
    (twin,) = namespace("docs", [look])
    assert (twin.spec.name, look.spec.name, twin("x")) == ("docs.look", "look", "x")
    assert twin.spec.contract != look.spec.contract


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tool_choice": "lok"}, "Use one of: auto, none, required, look"),
        ({"output": 7}, "no JSON form"),
        ({"max_repeats": 1}, "2 or more"),
        ({"max_seconds": 0}, "above 0"),
        ({"tools": [look, Agent(name="look")]}, "two tools named"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(options, words):
    with pytest.raises(DefinitionError, match=words):
        Agent(**{"name": "a", "tools": [look]} | options)


def test_only_a_parameter_can_be_taken_by_reference():
    with pytest.raises(DefinitionError, match="'data'"):
        tool(by_reference="data")(look.function)
