"""Other people's OpenAPI files, from the folder that TOOLRAIL_TEST_OPENAPI names.

Their `servers` name real hosts, so each is given the mock's URL.
"""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from tests.rig.apis import call_once, load
from toolrail import Agent, File, OpenAPI, tool
from toolrail.errors import DefinitionError
from toolrail.testing import AsyncLocalSession, call
from toolrail_coordinator.core.catalog import check_app

FOLDER = os.environ.get("TOOLRAIL_TEST_OPENAPI")
pytestmark = pytest.mark.skipif(not FOLDER, reason="TOOLRAIL_TEST_OPENAPI names no folder")

PETSTORE, TICTACTOE = "petstore/openapi.yaml", "oai-examples/v3.1-tictactoe.yaml"
EXPANDED, USPTO = "oai-examples/v3.0-petstore-expanded.yaml", "oai-examples/v3.0-uspto.yaml"
PICTURE = File(b"\x00\xff", "image/png")


@tool
def picture() -> File:
    return PICTURE


def sample(schema, definitions):
    if "$ref" in schema:
        return sample(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "file_" in schema.get("pattern", ""):
        return PICTURE.id
    if schema["type"] == "object":
        return {name: sample(each, definitions) for name, each in schema["properties"].items()}
    if schema["type"] == "array":
        return [sample(schema["items"], definitions)]
    return schema.get("enum", [{"integer": 1, "boolean": True, "string": "a"}[schema["type"]]])[0]


@pytest.mark.parametrize(
    ("file", "count"), [(PETSTORE, 19), (EXPANDED, 4), (USPTO, 3), (TICTACTOE, 3)]
)
async def test_every_operation_is_a_tool_whose_call_reaches_its_route(api, file, count):
    connector = OpenAPI(Path(FOLDER, file), base_url=api.url)
    app = load(connector)
    check_app(app.spec)
    calls = [
        call(name, **sample(each.parameters, each.parameters.get("$defs")))
        for name, each in app.tools.items()
    ]
    agent = Agent(name="a", tools=[picture, connector], max_steps=30, max_tools_shown=None)
    async with AsyncLocalSession(agent) as session:
        run = await session.run("Go.", [call("picture"), *calls, "Done."])
    assert [each.error for each in run.calls] == [None] * (count + 1)
    paths = yaml.safe_load(Path(FOLDER, file).read_text())["paths"]
    routes = [(m.upper(), path) for path, item in paths.items() for m in item if m != "parameters"]
    for (method, path), sent in zip(routes, api.received, strict=True):
        assert sent.method == method
        assert re.fullmatch(re.sub(r"\{\w+\}", "[a1]", path), sent.target.partition("?")[0])


@pytest.mark.parametrize(
    ("file", "name", "arguments", "line", "body"),
    [
        (PETSTORE, "findPetsByTags", {"tags": ["a", "b"]}, "GET /pet/findByTags?tags=a&tags=b", ""),
        (PETSTORE, "updatePetWithForm", {"petId": 7, "name": "A b"}, "POST /pet/7?name=A%20b", ""),
        (EXPANDED, "find_pet_by_id", {"id": 2**62}, f"GET /pets/{2**62}", ""),
        (EXPANDED, "addPet", {"body": {"name": "Rex"}}, "POST /pets", '{"name":"Rex"}'),
        (TICTACTOE, "put-square", {"row": 1, "column": 3, "body": "X"}, "PUT /board/1/3", '"X"'),
        (
            USPTO,
            "perform-search",
            {"dataset": "oa", "version": "v1", "body": {"criteria": "*:*", "rows": 5}},
            "POST /oa/v1/records",
            "criteria=%2A%3A%2A&rows=5",
        ),
    ],
)
async def test_a_call_is_sent_as_its_file_says(api, file, name, arguments, line, body):
    await call_once(OpenAPI(Path(FOLDER, file), base_url=api.url), name, **arguments)
    assert [(f"{e.method} {e.target}", e.body.decode()) for e in api.received] == [(line, body)]


async def test_the_petstores_key_goes_where_its_file_says_and_is_no_argument(api, monkeypatch):
    monkeypatch.setenv("PETS", "special-key")
    connector = OpenAPI(Path(FOLDER, PETSTORE), api.url, credentials={"api_key": "${PETS}"})
    for name in ("getPetById", "deletePet"):
        _, session = await call_once(connector, name, petId=1)
        assert "api_key" not in json.dumps(session.requests)
    await call_once(connector, "logoutUser")
    assert [each.headers.get("api_key") for each in api.received] == [*["special-key"] * 2, None]


def test_swagger_is_refused_by_name():
    with pytest.raises(DefinitionError, match=r"Swagger 2\.0"):
        load(OpenAPI(Path(FOLDER, "oai-examples/v2.0-uber.yaml"), "http://127.0.0.1:1"))
