import math

import pytest

from tests.coordinator.core.sessions import read, started
from toolrail.v1.catalog_pb2 import (
    HOLDUP_KIND_FAILING,
    HOLDUP_KIND_OPENING,
    Agent,
    App,
    Holdup,
    Tool,
)
from toolrail_coordinator.core.catalog import Catalog, CatalogError, Version, check_app
from toolrail_coordinator.core.pinning import show_tools

LIVE, DEAD = {"worker": []}, {}


def pin(catalog):
    return catalog.toolbox("support").pin(started().session)


def app(version="1", name="shop", contract=None, uses=("get",)):
    tool = read("get", contract=contract or version, description=version, queue="default")
    tool.timeout_seconds = 1
    agent = Agent(name="support", instructions=version, tools=uses)
    agent.max_steps = agent.max_calls = agent.max_parallel_calls = 1
    return App(name=name, tools=[tool], agents=[agent])


@pytest.mark.parametrize(
    ("old", "new", "current"),
    [(LIVE, LIVE, "new"), (LIVE, DEAD, "old"), (DEAD, LIVE, "new"), (DEAD, DEAD, "new")],
)
def test_the_current_version_is_the_newest_with_a_worker_or_else_the_newest(old, new, current):
    pinned = pin(Catalog([Version(app("old"), old), Version(app("new"), new)]))
    assert (pinned.agent.instructions, pinned.tools[0].description) == (current, current)


def test_a_tool_is_not_current_until_a_worker_serves_its_queue():
    catalog = Catalog([Version(app("old"), LIVE), Version(app("new"), {"other": ["gpu"]})])
    assert pin(catalog).tools[0].contract == "old"
    assert catalog.workers(app("new").tools[0]) == set()


def test_versions_with_one_contract_share_their_workers():
    old, new = app("old", contract="c"), app("new", contract="c")
    catalog = Catalog([Version(old, {"a": []}), Version(new, {"b": ["default"]})])
    assert catalog.workers(old.tools[0]) == {"a", "b"}


@pytest.mark.parametrize(
    ("old", "new", "superseded"), [(DEAD, LIVE, True), (LIVE, LIVE, False), (DEAD, DEAD, False)]
)
def test_a_contract_is_superseded_only_when_just_its_successor_has_workers(old, new, superseded):
    catalog = Catalog([Version(app("old"), old), Version(app("new"), new)])
    assert catalog.is_superseded(app("old").tools[0]) == superseded


def test_an_agent_may_use_another_apps_tool_once_it_is_published():
    shop = Version(app(uses=["plot", "get"]), LIVE)
    with pytest.raises(CatalogError, match="uses 'plot', which no worker has published"):
        Catalog([shop]).toolbox("support")
    charts = Version(App(name="charts", tools=[read("plot")]), LIVE)
    assert [tool.name for tool in pin(Catalog([shop, charts])).tools] == ["plot", "get"]


def test_an_unknown_agent_is_refused_with_the_known_ones():
    with pytest.raises(CatalogError, match=r"'suport' \(published: support\)"):
        Catalog([Version(app(), LIVE)]).toolbox("suport")


def test_owners_who_both_have_an_app_py_are_kept_apart():
    def of(tools, name="app"):
        return App(name=name, tools=[read(each) for each in tools])

    assert Catalog([Version(of("abc"), DEAD)]).name_for(of("xyz")) == "app"
    assert Catalog([Version(of("abc", "shop"), LIVE)]).name_for(of("xyz", "shop")) == "shop"
    catalog = Catalog([Version(of("abc"), LIVE), Version(of("xyz", "app~2"), LIVE)])
    names = [catalog.name_for(of(each)) for each in ("abd", "xyza", "ars")]
    assert names == ["app", "app~2", "app~3"]
    with pytest.raises(CatalogError, match="'a' belongs to the running app 'app'"):
        catalog.check_names_are_free(of("xyza", "app~2"))
    assert [tool.name for tool, _ in catalog.with_app(of("xy")).tools()] == list("abcxy")


def test_a_name_belongs_to_one_app_while_that_is_running():
    Catalog([Version(app(), LIVE)]).check_names_are_free(app("2"))
    Catalog([Version(app(), DEAD)]).check_names_are_free(app(name="other"))
    with pytest.raises(CatalogError, match="'get' belongs to the running app 'shop'"):
        Catalog([Version(app(), LIVE)]).check_names_are_free(app(name="other"))


@pytest.mark.parametrize(
    "parameters",
    ["", "[]", '{"type":"thing"}', '{"$ref":"#/no"}', '{"default":NaN}', '{"default":1e999}'],
)
def test_a_schema_that_would_break_a_run_is_not_published(parameters):
    broken = app()
    broken.tools[0].parameters = parameters
    with pytest.raises(CatalogError, match="'get' are not a valid JSON Schema"):
        check_app(broken)


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("tools", "effect", 0),
        ("tools", "contract", ""),
        ("tools", "timeout_seconds", math.nan),
        ("agents", "max_parallel_calls", 0),
        ("agents", "temperature", math.nan),
    ],
)
def test_a_setting_that_would_break_a_run_is_not_published(kind, field, value):
    check_app(broken := app())
    setattr(getattr(broken, kind)[0], field, value)
    with pytest.raises(CatalogError):
        check_app(broken)


def test_the_model_is_shown_a_tools_examples_and_errors():
    tool = read("get", description="Get.", examples=['{"id":7}'])
    tool.errors.add(code="gone", meaning="Ask again.")
    (shown,) = show_tools([tool]).tools
    assert (
        shown.description == 'Get.\n\nExamples of arguments:\n{"id":7}\n\nErrors:\ngone: Ask again.'
    )


def test_a_contract_is_superseded_when_its_app_has_dropped_the_tool():
    assert Catalog([Version(App(name="shop"), LIVE)]).is_superseded(app().tools[0])


def test_a_version_is_not_current_until_its_resources_are_open():
    old, new = (App(tools=[Tool(name="get", contract=each)]) for each in ("old", "new"))
    opening = Holdup(tools=["get"], kind=HOLDUP_KIND_OPENING)
    failing = Holdup(tools=["get"], kind=HOLDUP_KIND_FAILING)
    held_up = Version(new, {"b": [], "c": []}, holdups={"b": [failing], "c": [opening]})
    catalog = Catalog([Version(old, {"a": []}), held_up])
    assert catalog.tools()[0][0].contract == "old" and not catalog.holdup(old.tools[0])
    assert (catalog.holdup(new.tools[0]), catalog.holdup(new.tools[0], "b")) == (opening, failing)
    assert Catalog([Version(old, {}), held_up]).tools()[0][0].contract == "new"

    held_up.holdups["b"] = []
    assert not Catalog([held_up]).holdup(new.tools[0])


@pytest.mark.parametrize(("whole", "tools"), [(LIVE, ["get"]), (DEAD, [])])
def test_a_worker_whose_server_never_started_does_not_hide_anothers_tools(whole, tools):
    lacking = App(name="shop", agents=app(uses=()).agents, servers_without_tools=1)
    catalog = Catalog([Version(app(), whole), Version(lacking, {"newer": []})])
    assert list(catalog.toolbox("support").tools) == tools
