"""Reading OpenAPI files, and the tools that come of them."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rig.apis import load, parameter, write_document
from toolrail import Agent, OpenAPI, Tool
from toolrail.errors import DefinitionError
from toolrail.naming import fit_names, is_fit
from toolrail.v1.catalog_pb2 import EFFECT_READ
from toolrail_coordinator.core.catalog import check_app
from toolrail_coordinator.core.schemas import compile_schema
from toolrail_worker.connectors.openapi.reading import read

URL = "http://127.0.0.1:1"
SHOP = {
    "/pets": {"get": {"tags": ["pets"]}, "post": {"operationId": "pets/add", "tags": ["pets"]}},
    "/widgets/{id}": {"delete": {"operationId": "drop"}, "head": {"operationId": "drop"}},
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def posting(schema, media_type="application/json"):
    return {"post": {"requestBody": {"content": {media_type: {"schema": schema}}}}}


def test_yaml_is_read_by_the_rules_of_1_2(tmp_path):
    (path := tmp_path / "a.yaml").write_text(
        "200: [on, no, 2024-01-01, 1:30, 010, 1e3, -2, '7', !!str 8, true, ~, =]\n"
        "base: &b {x: 1, y: 2}\nmore: {<<: *b, y: 3}\n"
    )
    assert read(path) == {
        "200": ["on", "no", "2024-01-01", "1:30", "010", 1000.0, -2, "7", "8", True, None, "="],
        "base": {"x": 1, "y": 2},
        "more": {"x": 1, "y": 3},
    }


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text("ab #:-'\n\"é"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab1 "), inner),
        max_leaves=10,
    )
)
def test_a_value_written_as_yaml_reads_back(tmp_path_factory, value):
    (path := tmp_path_factory.getbasetemp() / "value.yaml").write_text(yaml.safe_dump([value]))
    assert read(path) == [value]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("swagger: '2.0'", "is Swagger 2.0"),
        ("openapi: 3.2.0", "is OpenAPI 3.2.0"),
        ("<html>", "not an OpenAPI document"),
        ("", "0 YAML documents"),
        ("openapi: 3.0\npaths: []", "its paths is not an object"),
        ("openapi: 3.0\npaths: {}", "no operation"),
        ("a: 1\na: 2", "'a' is there twice"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: [1\nb: 2", "line 2"),
        (BOMB, "aliases repeat more than"),
        ("- " * 100_000, "levels deep"),
    ],
    ids=lambda each: each[:20],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, text, said):
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(DefinitionError, match=said):
        load(OpenAPI(path, URL))


def test_a_3_0_schema_keeps_its_meaning_in_a_request(tmp_path):
    schemas = {
        "Saved": {"properties": {"id": {"type": "integer", "readOnly": True}}, "required": ["id"]},
        "Node": {
            "allOf": [ref("Saved"), {"required": ["id", "size"]}],
            "properties": {
                "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
                "nullable": {"type": "string", "enum": ["a"], "nullable": True},
                "next": {"allOf": [ref("Node")], "nullable": True},
                "kids": {"type": "array", "items": ref("Node") | {"type": "string"}},
            },
        },
    }
    path = write_document(
        tmp_path, {"/n": posting(ref("Node"))}, "3.0.3", components={"schemas": schemas}
    )
    app = load(OpenAPI(path, URL))
    check_app(app.spec)
    is_valid = compile_schema(app.spec.tools[0].parameters).accepts
    leaf = {"size": 1, "nullable": None, "next": None}
    assert is_valid({"body": {"size": 0.5, "nullable": "a", "next": leaf, "kids": [leaf]}})
    for wrong in ({}, {"size": 0}, leaf | {"nullable": "b"}, leaf | {"kids": [{"size": -1}]}):
        assert not is_valid({"body": wrong})
    assert '"id"' not in app.spec.tools[0].parameters


async def test_what_is_unsupported_is_listed_and_nothing_is_fetched(api, tmp_path, caplog):
    paths = {
        "/fine": {"get": {"callbacks": {"done": {}}}, "trace": {}},
        "/remote": posting({"$ref": f"{api.url}/schema.json"}),
        "/local": posting({"$ref": "api.json#/paths"}),
        "/missing": posting(ref("Nothing")),
        "/loop": posting(ref("Loop")),
        "/xml": posting({"type": "object"}, "application/xml"),
        "/wrong": posting({"type": "file"}),
        "/style": {"get": {"parameters": [parameter("a", "header", style="matrix")]}},
        "/host": {"get": {"parameters": [parameter("Host", "header", required=True)]}},
        "@elsewhere": {"get": {}},
    }
    more = {"webhooks": {"a": {}}, "components": {"schemas": {"Loop": ref("Loop")}}}
    app = load(OpenAPI(write_document(tmp_path, paths, **more), URL))
    assert (list(app.tools), api.received) == (["get_fine"], [])
    for path in list(paths)[1:]:
        assert f" {path} left out: " in caplog.text
    for words in ("TRACE /fine left out", "without its callbacks", "webhooks left out"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"tags": ["pets"], "prefix": "shop"}, ["shop.get_pets", "shop.pets_add"]),
        ({"tags": ["pets"], "exclude": ["pets/add"]}, ["get_pets"]),
        ({"include": ["GET *", "pets_*"]}, ["get_pets", "pets_add"]),
        ({"include": ["*get*"]}, ["get_pets"]),
        ({"include": ["DELETE /widgets/{id}"]}, ["drop_a5ce06ed"]),
    ],
)
def test_operations_are_chosen_by_tag_name_or_route(tmp_path, options, names):
    assert list(load(OpenAPI(write_document(tmp_path, SHOP), URL, **options)).tools) == names


def test_only_safe_methods_are_reads_and_no_write_is_idempotent_unasked(tmp_path):
    options = {"POST *": {"approval": True}}
    tools = load(OpenAPI(write_document(tmp_path, SHOP), URL, options=options)).spec.tools
    assert [each.effect == EFFECT_READ for each in tools] == [True, False, False, True]
    assert [each.approval for each in tools] == [False, True, False, False]
    assert not any(each.idempotent or each.isolated for each in tools)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"exclude": ["dorp"]}, "nothing that matches 'dorp' in `exclude`"),
        ({"tags": ["cats"]}, "Choose from: pets"),
        ({"include": "drop"}, "Use a list"),
        ({"options": {"drop": {"check": print}}}, "has 'check'"),
        ({"options": {"drop": {"key": "{name}"}}}, "not one of its parameters"),
        ({"credentials": {"key": "x"}}, "scheme named 'key'"),
        ({"base_url": "example.org"}, "base URL is not http"),
        ({"base_url": None}, "Give a `base_url`"),
    ],
)
def test_a_wrong_option_is_refused(tmp_path, options, said):
    with pytest.raises(DefinitionError, match=said):
        load(OpenAPI(write_document(tmp_path, SHOP), **{"base_url": URL} | options))


def test_agents_get_their_own_connectors_tools_and_a_clash_is_refused(tmp_path):
    def pets():
        return OpenAPI(write_document(tmp_path, SHOP), URL, tags=["pets"])

    own = Tool(name="get_pets", description="", parameters={}, function=print)
    one, two = (Agent(name=name, tools=[pets(), "x.y"], tool_choice="pets_add") for name in "ab")
    agents = load(one, two, Agent(name="c")).spec.agents
    assert [each.tools for each in agents] == [*[["x.y", "get_pets", "pets_add"]] * 2, []]
    with pytest.raises(DefinitionError, match=r"named 'get_pets'.*`prefix`"):
        load(one, own)
    with pytest.raises(DefinitionError, match="no 'typo', the `tool_choice`"):
        load(Agent(name="a", tools=[pets()], tool_choice="typo"))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.text("a_/ é.", max_size=3) | st.text("ab", min_size=64, max_size=66), unique=True)
)
def test_names_fit_differ_and_do_not_depend_on_order(wanted):
    names = fit_names({each: each for each in wanted})
    assert names == fit_names({each: each for each in reversed(wanted)})
    assert len(set(names.values())) == len(wanted) and all(map(is_fit, names.values()))
    assert all(names[each] == each for each in wanted if is_fit(each))
