import json
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from toolrail import Agent, Tool, tool
from toolrail.v1.catalog_pb2 import App
from toolrail.v1.catalog_view_pb2 import AppVersion, GetCatalogResponse, LiveWorker
from toolrail_cli.diffing.apps import Change, Loss, diff
from toolrail_cli.diffing.schemas import differences


def app(name, *members):
    tools = [each.spec for each in members if isinstance(each, Tool)]
    return App(name=name, tools=tools, agents=[e.spec for e in members if isinstance(e, Agent)])


def published(*apps):
    live = [AppVersion(app=each, workers=[LiveWorker(id=each.name)]) for each in apps]
    return GetCatalogResponse(versions=live)


def bare(name, **options):
    return tool(name=name, **options)(lambda: None)


def test_each_change_of_a_contract_is_put_in_words():
    def old():
        class Address(BaseModel):
            zip: int

        @tool(effect="read")
        def ship(
            id: str,
            to: Address,
            speed: Literal["slow", "fast"],
            kilos: Annotated[float, Field(le=30)],
            tags: list[str],
            note: str = "",
        ): ...

        return ship

    class Address(BaseModel):
        zip: str

    @tool(effect="write", approval=True, key="order:{order}", timeout=1)
    def ship(
        order: str,
        to: Address,
        speed: Literal["fast", "air"],
        kilos: Annotated[float, Field(le=20)],
        tags: list[int],
        note: str,
    ): ...

    (change,) = diff(published(app("shop", old())), app("shop", ship)).changes
    assert sorted(change.details) == sorted(
        [
            "`id` is removed",
            "`order` is added (string, required)",
            "`Address.zip`: type integer -> string",
            '`speed` no longer takes "slow"',
            '`speed` now also takes "air"',
            "`kilos`: maximum 30 -> 20",
            "`tags[]`: type string -> integer",
            "`note` is now required",
            '`note`: default "" -> unset',
            "effect: read -> write",
            'keys: [] -> ["order:{order}"]',
            "approval: false -> true",
        ]
    )


def test_new_tools_and_changes_outside_the_contract_break_nothing():
    before = published(app("shop", bare("get"), Agent(name="a", instructions="Hi.")))
    after = app("shop", bare("get", timeout=5), bare("put"), Agent(name="a", instructions="x" * 99))
    found = diff(before, after)
    assert not found.is_breaking and found.changes == [
        Change("tool", "get", "kept", ["timeout_seconds: 30.0 -> 5.0"]),
        Change("tool", "put", "added"),
        Change("agent", "a", "kept", ["instructions: edited"]),
    ]
    assert not diff(published(after), after).changes


def test_other_apps_agents_that_would_lose_a_tool_are_named():
    charts = app("charts", bare("charts.plot"), bare("charts.pie"), Agent(name="artist"))
    desk = app(
        "desk",
        Agent(name="exact", tools=["charts.pie", "agent:artist"]),
        Agent(name="any", tools=["charts.*"]),
        Agent(name="safe", tools=["charts.plot"]),
    )
    found = diff(published(charts, desk), app("charts", bare("charts.plot")))
    assert found.losses == [
        Loss("any", "desk", ["charts.pie"], can_start=True),
        Loss("exact", "desk", ["artist", "charts.pie"], can_start=False),
    ]
    assert list(found.lost_contracts.values()) == ["charts.pie"]


@pytest.mark.parametrize("member", [bare("charts.plot"), Agent(name="a", tools=["charts.plto"])])
def test_a_new_app_is_breaking_if_it_takes_a_name_or_names_what_is_missing(member):
    assert diff(published(app("charts", bare("charts.plot"))), app("new", member)).is_breaking


_NAMES = st.sampled_from(["a", "title", "type"])
_SCHEMAS = st.recursive(
    st.booleans()
    | st.fixed_dictionaries({}, optional={"type": st.sampled_from(["string", "null"])}),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(_NAMES, inner, max_size=2),
            "$defs": st.dictionaries(_NAMES, inner, max_size=1),
            "required": st.lists(_NAMES, unique=True, max_size=2),
            "items": inner,
            "anyOf": st.lists(inner, min_size=1, max_size=2),
            "enum": st.lists(st.sampled_from([1, True, "1"]), max_size=2),
            "description": _NAMES,
        },
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(_SCHEMAS, _SCHEMAS)
def test_there_is_an_account_exactly_when_the_contract_changes(first, second):
    old, new = ({"properties": {"x": each}} for each in (first, second))
    contracts = {
        Tool(name="t", description="", parameters=each, function=json.dumps).spec.contract
        for each in (old, new)
    }
    assert bool(differences(old, new)) == (len(contracts) == 2) and not differences(old, old)
