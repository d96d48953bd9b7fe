"""Each mistake gets one line that says what to do, and exit status 1."""

import socket

import pytest

from tests.rig.fleet import APP, environment, free_port, toolrail

pytestmark = pytest.mark.slow


def one_line(result):
    status, out, err = result
    assert (status, out) == (1, ""), err
    (line,) = err.splitlines()
    assert line.startswith("toolrail: ")
    return line


TWINS = """
from toolrail import tool

@tool(name="twin")
def first() -> None: ...

@tool(name="twin")
def second() -> None: ...
"""
BAD_SCHEMA = """
from toolrail import Tool
bad = Tool(name="bad", description="", parameters={"required": 3}, function=lambda: None)
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import os\nimport nothing_by_this_name", ["No module named", "app.py, line 2"]),
        ("def broken(:", ["SyntaxError", "app.py, line 1"]),
        ("import os; os._exit(7)", ["Cannot import", "status 7"]),
        ("x = 1", ["no agents or tools"]),
        (TWINS, ["two tools named 'twin'", "Rename"]),
        (BAD_SCHEMA, ["tool 'bad'", "not a valid JSON Schema"]),
    ],
    ids=["import", "syntax", "exit", "empty", "twins", "schema"],
)
async def test_a_faulty_app(fleet, tmp_path, source, words):
    (tmp_path / "app.py").write_text(source)
    line = one_line(await fleet.toolrail("worker", tmp_path / "app.py"))
    assert all(each in line for each in words), line


@pytest.mark.parametrize(
    ("setting", "url", "words"),
    [
        ("database_url", "postgresql://me:hunter2@127.0.0.1:{}/db", "Cannot use Postgres"),
        ("redis_url", "redis://:hunter2@127.0.0.1:{}", "Cannot use Redis"),
        ("model_url", "http://me:hunter2@127.0.0.1:{}/v1", "Cannot reach the model"),
    ],
)
async def test_a_server_that_cannot_be_reached(fleet, setting, url, words):
    settings = {setting: url.format(free_port())}
    line = one_line(await fleet.toolrail("coordinator", "--port", free_port(), **settings))
    assert words in line and f"TOOLRAIL_{setting.upper()}" in line and "hunter2" not in line


async def test_a_database_that_is_not_set_up(fleet):
    url = fleet.postgres.url.replace("/postgres?", "/template1?")
    result = await fleet.toolrail("coordinator", "--port", free_port(), database_url=url)
    assert "toolrail migrate" in one_line(result)


@pytest.mark.parametrize("command", [["coordinator"], ["dev", APP]], ids=lambda each: each[0])
async def test_a_port_in_use(fleet, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = one_line(await fleet.toolrail(*command, "--port", taken.getsockname()[1]))
    assert "already in use" in line and "--port" in line


@pytest.mark.parametrize("command", [["sessions", "list"], ["worker", APP]], ids=lambda e: e[0])
async def test_a_wrong_key(fleet, command):
    assert "API key is wrong" in one_line(await fleet.toolrail(*command, api_key="guess"))


async def test_no_key_and_no_coordinator(tmp_path):
    command = ["sessions", "list", "--address", f"127.0.0.1:{free_port()}"]
    assert "Set TOOLRAIL_API_KEY" in one_line(await toolrail(*command, cwd=tmp_path))
    line = one_line(await toolrail(*command, env=environment(api_key="k"), cwd=tmp_path))
    assert "Cannot reach a coordinator" in line


async def test_an_unknown_agent_or_queue(fleet):
    line = one_line(await fleet.toolrail("run", APP, "hello", "--agent", "nobody"))
    assert "no agent named 'nobody'" in line and "--agent: " in line and "reckless" in line
    assert "default, gpu" in one_line(await fleet.toolrail("worker", APP, queues="tpu"))


async def test_a_seed_that_is_not_an_object(fleet):
    line = one_line(await fleet.toolrail("run", APP, "hello", "--memory", "[1]"))
    assert "--memory is not a JSON object" in line
