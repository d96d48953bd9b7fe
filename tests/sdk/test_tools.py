import functools
import inspect
import json
import math
import socket
from collections.abc import Callable
from datetime import date
from typing import Any, NoReturn

import pytest

from toolrail import Agent, Breaker, Context, Tool, tool
from toolrail.errors import DefinitionError
from toolrail.v1.catalog_pb2 import EFFECT_WRITE


def double(number: int):
    """Double a number."""
    return 2 * number


async def double_later(number: int):
    return 2 * number


def ready(schema=None, **options):
    parameters = {"type": "object", "properties": {"id": schema or {"type": "string"}}}
    defaults = {"name": "f", "description": "", "parameters": parameters, "function": double}
    return Tool(**defaults | options)


def test_a_bare_tool_is_a_write_with_the_documented_defaults():
    spec = tool(double).spec
    assert (spec.name, spec.description) == ("double", "Double a number.")
    assert (spec.effect, spec.idempotent) == (EFFECT_WRITE, False)
    assert (spec.timeout_seconds, spec.retries, spec.queue) == (30, 2, "default")


@pytest.mark.parametrize("options", [{}, {"effect": "write"}, {"effect": "read"}])
def test_an_effect_is_assumed_only_if_none_is_declared(options):
    assert ready(**options).spec.effect_is_assumed == (not options)


def returning(hint, **options):
    def function(): ...

    function.__annotations__["return"] = hint
    return tool(**options)(function).spec.output


def test_the_output_comes_from_the_option_or_else_the_return_hint():
    numbers = {"items": {"type": ["integer", "boolean"]}, "type": "array"}
    assert json.loads(returning("list[int]")) == numbers
    assert json.loads(returning(str, output=list[int])) == numbers
    assert json.loads(ready(output=numbers).spec.output) == numbers
    assert returning(str, output=None) == tool(double).spec.output == ready().spec.output == ""


@pytest.mark.parametrize(
    "hint", [Any, object, socket.socket, Callable[[], int], NoReturn, "Missing", "in words", 17]
)
def test_a_return_hint_that_says_nothing_of_json_declares_no_output(hint):
    assert returning(hint) == ""


def test_examples_and_errors_reach_the_spec():
    options = {"examples": [{"id": "订单"}, {"id": date(2030, 1, 2)}], "errors": {"gone": "Stop."}}
    for spec in (ready(**options).spec, tool(**options)(double).spec):
        assert spec.examples == ['{"id":"订单"}', '{"id":"2030-01-02"}']
        assert [(each.code, each.meaning) for each in spec.errors] == [("gone", "Stop.")]


async def test_a_decorated_function_stays_callable():
    made = tool(name="twice", description="Other words.")(double)
    assert (made(2), made(number=3), await tool(double_later)(4)) == (4, 6, 8)
    assert (made.name, made.description) == ("twice", "Other words.")
    assert (made.__name__, made.__doc__) == ("double", "Double a number.")
    assert inspect.signature(made) == inspect.signature(double)


def test_a_ready_schema_may_front_any_callable():
    def search(index, ctx: Context, **arguments): ...

    made = ready(function=functools.partial(search, "orders"))
    assert (made.context_parameter, made.parse('{"id":"a"}')) == ("ctx", {"id": "a"})


@pytest.mark.parametrize(
    ("function", "options", "isolated"),
    [
        (double_later, {"effect": "read"}, False),
        (double_later, {"idempotent": True}, False),
        (double_later, {}, True),
        (double_later, {"effect": "read", "isolated": True}, True),
        (double, {"effect": "read"}, True),
        (double, {"idempotent": True}, True),
    ],
)
def test_only_async_tools_that_can_be_repeated_share_a_process(function, options, isolated):
    assert tool(**options)(function).spec.isolated == isolated


@pytest.mark.parametrize(
    "change",
    [
        {"name": "g"},
        {"schema": {"type": "integer"}},
        {"effect": "read"},
        {"idempotent": True},
        {"key": "item:{id}"},
        {"approval": True},
    ],
    ids=str,
)
def test_what_a_call_means_changes_the_contract(change):
    assert ready(**change).spec.contract != ready().spec.contract


@pytest.mark.parametrize(
    "change",
    [
        {"description": "Other words."},
        {"schema": {"description": "Other words.", "title": "Id", "type": "string"}},
        {"function": double_later},
        {"timeout": 1, "retries": 0, "queue": "gpu", "isolated": True},
        {"concurrency": 1, "rate": 1, "breaker": None},
        {"output": int, "examples": [{"id": "a"}], "errors": {"gone": "Stop."}},
        {"effect": "write"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_wording_code_and_limits_do_not_change_the_contract(change):
    assert ready(**change).spec.contract == ready().spec.contract


def test_the_contracts_that_stored_runs_pin_stay_as_they_are():
    assert ready().spec.contract == "a2b06eb6f8a8d00f"
    options = {"effect": "read", "idempotent": True, "key": "item:{id}", "approval": True}
    assert ready(check=lambda: None, **options).spec.contract == "df83d2abf1b7d2e3"


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        (lambda word: {"properties": {"description": {"const": word}}}, True),
        (lambda word: {"default": {"title": word}}, True),
        (lambda word: {"enum": [{"description": word}]}, True),
        (lambda word: {"properties": {"default": {"description": word}}}, False),
    ],
)
def test_the_contract_tells_prose_from_data_of_the_same_name(shape, changes):
    assert (ready(shape("a")).spec.contract != ready(shape("b")).spec.contract) == changes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "has space"}, "not a valid tool name"),
        ({"name": "x" * 65}, "not a valid tool name"),
        ({"queue": ""}, "not a valid queue name"),
        ({"effect": "readonly"}, 'Use "read" or "write"'),
        ({"parameters": {"type": "array"}}, 'of type "object"'),
        ({"schema": {"enum": {1, 2}}}, "are not JSON"),
        ({"schema": {"maximum": math.inf}}, "are not JSON"),
        *(({"timeout": each}, "`timeout` of tool 'f'") for each in (0, None, math.nan, "5")),
        *(({"retries": each}, "`retries` of tool 'f'") for each in (-1, 1.5, True)),
        *(({"output": each}, "`output` of tool") for each in (socket.socket, {"const": math.nan})),
        *(({"examples": each}, "not a list of dicts") for each in ({"id": 1}, ["id=1"], None)),
        ({"examples": [{"id": double}]}, "An example of tool 'f' is not JSON"),
        *(({"errors": each}, "not a dict of codes") for each in (["gone"], {"gone": " "})),
        ({"errors": {"not found": "Stop."}}, "'not found' cannot be a ToolError's code"),
        ({"concurrency": 0}, "`concurrency`"),
        ({"rate": -1}, "`rate`"),
        ({"breaker": Breaker(failures=0)}, "`failures` of the breaker"),
        ({"breaker": True}, r"Use Breaker\(\) or None"),
        ({"approval": double}, "`approval` .* Use True or False"),
        ({"idempotent": "no"}, "`idempotent` .* Use True or False"),
        ({"key": "item:{item_id}"}, "names 'item_id', which is not one of its parameters"),
        *(({"key": each}, "is not a template") for each in ("item:{id", "", None, double)),
    ],
)
def test_a_wrong_option_is_refused_by_name(options, message):
    with pytest.raises(DefinitionError, match=message):
        ready(**options)


def unhinted(number): ...
def positional(number: int, /): ...
def catch_all(**numbers: int): ...
def unresolved(order: "Order"): ...  # noqa: F821
def misspelled(order: "math.Order"): ...
def connected(connection: socket.socket): ...
def calling_back(callback: Callable[[], int]): ...
def generating(number: int):
    yield number


def misdescribed(number: int):
    """Count.

    Args:
        amount: How many.
    """


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unhinted, "'number' of tool 'unhinted' has no type hint"),
        (positional, "by position or as a catch-all"),
        (catch_all, "by position or as a catch-all"),
        (unresolved, "'order' of tool 'unresolved' cannot be resolved"),
        (misspelled, "cannot be resolved"),
        (connected, "has no JSON form .*socket"),
        (calling_back, "has no JSON form"),
        (generating, "is a generator"),
        (misdescribed, "describes 'amount', which is not one of its parameters"),
        (lambda: 1, "not a valid tool name"),
        ("search", "give options by keyword"),
        (functools.partial(double), "not a function or a method"),
        (tool(double), "Put it once"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_remedy(function, message):
    with pytest.raises(DefinitionError, match=message):
        tool(function)


def test_an_agent_has_the_documented_defaults_and_its_tools_in_order():
    spec = Agent(name="a", tools=["charts.plot", tool(double)]).spec
    assert spec.tools == ["charts.plot", "double"]
    assert (spec.max_steps, spec.max_calls, spec.max_parallel_calls) == (20, 100, 16)
    assert not spec.HasField("temperature")
    assert Agent(name="a", temperature=0).spec.HasField("temperature")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "my agent"}, "not a valid agent name"),
        ({"tools": [double]}, "'double' .* Decorate it with @tool"),
        ({"tools": [tool(double), "double"]}, "two tools named 'double'"),
        *(({"tools": each}, "Use a list") for each in ("plot", tool(double), iter(["plot"]))),
        ({"instructions": double}, "`instructions`"),
        ({"max_steps": None}, "`max_steps`"),
        ({"max_tokens": 0}, "`max_tokens`"),
        ({"temperature": math.nan}, "`temperature`"),
    ],
)
def test_a_wrong_agent_is_refused_with_the_remedy(options, message):
    with pytest.raises(DefinitionError, match=message):
        Agent(**{"name": "a"} | options)
