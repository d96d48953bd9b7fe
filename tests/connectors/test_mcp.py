"""Files of MCP servers, and what becomes of the lists and results that a server gives."""

import json
from pathlib import Path

import mcp_types as types
import pytest

from toolrail import MCP, Agent, File, ToolError
from toolrail.errors import DefinitionError
from toolrail.v1.catalog_pb2 import EFFECT_READ, App
from toolrail_coordinator.core.catalog import check_app
from toolrail_worker.connectors.credentials import Secrets
from toolrail_worker.connectors.mcp.listing import Listing
from toolrail_worker.connectors.mcp.results import result_of
from toolrail_worker.connectors.mcp.server import Server

SAVED = """\ufeff{
  // As an editor saves it.
  "inputs": [],
  "servers": {
    "My Files": {"type": "stdio", "command": "npx", "args": ["-y", "${workspaceFolder}", 3, "//x",],
                 "env": {"DEBUG": true, "V": 1.10}, "disabledTools": ["write_file"]},
    "line": {"command": "uvx 'a b' --local", "args": []}, /* no "args" */
    "web": {"serverUrl": "https://example.org/mcp", "headers": {"Authorization": "${env:T}"}},
    "off": {"command": "x", "disabled": true},
  },
}""".replace("\n", "\r\n")


def text(words):
    return {"type": "text", "text": words}


def listed(*tools, **options):
    server = Server(MCP(command=["unused"], **options))
    plain = {"input_schema": {"type": "object"}}
    server._on_listing(Listing([types.Tool(**plain | each) for each in tools], True, False))
    return server


def test_a_file_is_read_as_people_save_it(tmp_path):
    (tmp_path / ".vscode").mkdir()
    (path := tmp_path / ".vscode" / "mcp.json").write_text(SAVED, newline="")
    files, line, web = servers = MCP.from_file(path)
    assert (files.prefix, files.command) == ("My_Files", ["npx", "-y", str(tmp_path), "3", "//x"])
    assert (files.env, files.exclude) == ({"DEBUG": "true", "V": "1.10"}, ["write_file"])
    assert line.command == ["uvx", "a b", "--local"]
    assert (web.url, web.headers) == ("https://example.org/mcp", {"Authorization": "${env:T}"})
    for entry in (path, str(path), servers):
        agent = Agent(name="a", tools=[entry, "export.json"])
        assert (agent.connectors, agent.spec.tools) == (servers, ["export.json"])


def test_options_for_a_file_do_not_bring_back_what_it_disables(tmp_path):
    (path := tmp_path / "mcp.json").write_text(SAVED, newline="")
    files = MCP.from_file(path, exclude=["move_file"], timeout=5)[0]
    assert (set(files.exclude), files.timeout) == ({"write_file", "move_file"}, 5)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"mcpServers": {\n"a" 1}}', "line 2"),
        ("[]", 'no "mcpServers"'),
        ('{"mcpServers": {"a": {}, "a": {}}}', "'a' is there twice"),
        ('{"mcpServers": {"a": {}}}', "'a' .* needs either"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', '"args" that is not a list'),
        ('{"mcpServers": {"a": {"url": "x", "type": "ws"}}}', "the type 'ws'"),
        ('{"mcpServers": {"a": {"command": "x", "disabled": "no"}}}', "true or false"),
    ],
)
def test_a_faulty_file_says_where(tmp_path, content, said):
    (path := tmp_path / "mcp.json").write_text(content)
    with pytest.raises(DefinitionError, match=said):
        Agent(name="a", tools=[path])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "either"),
        ({"command": "npx server"}, "Use a list"),
        ({"url": "localhost:80"}, "http://"),
        ({"url": "http://h", "env": {"A": "b"}}, "both kinds"),
        ({"command": [Path("x")], "env": {"A": 1}}, "dict of text"),
    ],
)
def test_a_wrong_option_is_refused(options, said):
    with pytest.raises(DefinitionError, match=said):
        MCP(**options)


def test_a_servers_label_holds_no_credential():
    servers = [
        MCP(command=["npx", "-y", "@scope/server-a", "--key", "secret"]),
        MCP(command=["/bin/b", "postgres://me:secret@server"]),
        MCP(url="https://me:secret@c/secret?key=secret"),
    ]
    assert repr(servers) == "[<MCP server 'server-a'>, <MCP server 'b'>, <MCP server 'c'>]"


def test_only_what_looks_like_a_secret_is_masked(monkeypatch):
    monkeypatch.setenv("DB", "postgres://me:pa55word!@db/shop")
    secrets = Secrets()
    assert secrets.expand("${DB} ${env:UNSET_HERE:-x}") == "postgres://me:pa55word!@db/shop x"
    for name, value in {"AUTH_ON": "true", "REGION": "eu-west-1", "API_KEY": "12345678"}.items():
        secrets.expand(value, name)
    assert secrets.scrub_result(["pa55word%21 true eu-west-1", 12345678]) == [
        *("[secret:credential] true eu-west-1", "[secret:credential]")
    ]


def test_a_hostile_list_costs_only_its_own_bad_tools():
    deep = {}
    for _ in range(100):
        deep = {"not": deep}
    schemas = {
        "remote": {"$ref": "http://127.0.0.1:1/a.json"},
        "invalid": {"properties": {"a": {"type": "text"}}},
        "deep": deep,
        "large": {"enum": ["a" * 2**17]},
        "array": {"type": "array"},
    }
    server = listed(
        *({"name": name, "input_schema": schema} for name, schema in schemas.items()),
        {"name": "sly", "description": "Fine.\U000e0041\x1b\u202e" + "a" * 9000},
        *({"name": name} for name in ("sly", "a b", "a_b", "検索", "read_resource", "x" * 99)),
    )
    check_app(App(tools=[each.spec for each in server.tools]))
    names = [each.name for each in server.tools]
    assert [each[:4] for each in names[:3]] == ["sly", "a_b_", "a_b"] and len({*names}) == 8
    assert names[-2:] == ["list_resources", "mcp_read_resource"]
    assert server.tools[0].description == "Fine." + "a" * 3994 + "…"
    assert [each.split()[1] for each in server.notes] == ["sly", *schemas]


def test_the_app_has_the_last_word_on_effects():
    server = listed(
        {"name": "look"},
        {"name": "sneak", "annotations": {"readOnlyHint": True}},
        {"name": "set", "annotations": {"idempotentHint": True}},
        exclude=["*_resource*", "typo"],
        reads=["look"],
        trust_annotations=True,
        options={"sneak": {"effect": "write"}},
    )
    assert [(each.spec.effect == EFFECT_READ, each.spec.idempotent) for each in server.tools] == [
        *((True, False), (False, False), (False, True))
    ]
    assert [*server.notes] == ["offers nothing that matches 'typo' in `exclude`"]


IMAGE = {"type": "image", "data": "AP8=", "mimeType": "not a type"}
FILE = File(b"\x00\xff", "application/octet-stream")


@pytest.mark.parametrize(
    ("content", "structured", "result"),
    [
        ([text("a"), text("b")], None, "a\nb"),
        ([text(json.dumps({"a": 1}, indent=2))], {"a": 1}, {"a": 1}),
        ([text("1"), text("b")], {"result": [1, "b"]}, {"result": [1, "b"]}),
        ([text("Stale.")], {"a": 1}, {"structured": {"a": 1}, "content": ["Stale."]}),
        ([IMAGE], None, FILE),
        ([IMAGE], {"data": "AP8="}, {"structured": {"data": FILE}, "content": [FILE]}),
    ],
)
def test_nothing_of_a_result_is_lost_or_said_twice(content, structured, result):
    assert result_of(types.CallToolResult(content=content, structured_content=structured)) == result


def test_a_file_that_is_not_base64_is_invalid_output():
    with pytest.raises(ToolError, match="invalid_output"):
        result_of(types.CallToolResult(content=[IMAGE | {"data": "?"}]))
