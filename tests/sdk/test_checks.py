from typing import Annotated

import pytest
from pydantic import Field

from toolrail import Tool, tool
from toolrail.errors import DefinitionError


def refund(order_id: Annotated[str, Field(alias="orderId")], amount: int = 5) -> str:
    return order_id * amount


def test_a_check_gets_what_it_names_with_the_functions_defaults():
    made = tool(check=lambda ctx, amount, limit=9: (ctx, amount, limit))(refund)
    assert made.check("context", {"order_id": "A"}) == ("context", 5, 9)


def test_a_ready_schemas_omitted_arguments_are_its_defaults_or_none():
    parameters = {"properties": {"a": {"default": 1}, "b": {}}}
    made = Tool(
        name="f",
        description="",
        parameters=parameters,
        function=lambda **_: None,
        check=lambda a, b: (a, b),
    )
    assert made.check(None, {}) == (1, None)


@pytest.mark.parametrize("check", [lambda total: total, lambda orderId="": orderId, "may_refund"])
def test_a_check_that_could_not_be_given_its_arguments_is_refused(check):
    with pytest.raises(DefinitionError, match="check"):
        tool(check=check)(refund)
