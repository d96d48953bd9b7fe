import json
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from tests.models import tiny_llama
from toolrail.errors import SetupError
from toolrail_cli.stack.local_model import local_model
from toolrail_models.local import smollm2
from toolrail_models.local.convert import convert


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    tiny_llama.write(cache / "models")
    file = cache / "models" / f"{smollm2.NAME}-Q4_0.gguf"
    convert(cache / "models", file, lambda done: None)
    return file


@pytest.fixture(scope="module")
def model(gguf):
    """The default model's server and template, with tiny weights."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOOLRAIL_CACHE_DIR", str(gguf.parents[1]))
        with local_model(None, gguf.with_name("log")) as model:
            patch.undo()
            yield model


def request(model, path, body=None, *, key=None):
    connection = HTTPConnection(urlsplit(model.url).netloc, timeout=30)
    headers = {"Authorization": f"Bearer {key or model.key}", "Origin": "http://localhost:1"}
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response, json.loads(response.read())
    finally:
        connection.close()


def turn(question, order, result):
    function = {"name": "get_order", "arguments": json.dumps({"id": order})}
    call = {"id": order, "type": "function", "function": function}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": order, "content": result},
        {"role": "assistant", "content": "Done."},
    ]


def test_the_server_is_private(model):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    assert request(model, "/v1/chat/completions", chat, key="wrong")[0].status == 401
    response, _ = request(model, "/v1/models")
    assert not response.getheader("Access-Control-Allow-Origin")
    assert request(model, "/slots")[0].status == 501
    assert request(model, "/")[0].status == 404
    process = psutil.Process(model.child.process.pid)
    assert {socket.laddr.ip for socket in process.net_connections()} == {"127.0.0.1"}
    assert model.key not in " ".join(process.cmdline())


def test_the_context_is_no_larger_than_the_models(model):
    [listed] = request(model, "/v1/models")[1]["data"]
    assert (listed["id"], listed["meta"]["n_ctx"]) == (smollm2.NAME, tiny_llama.CONTEXT)


def test_the_prompt_shows_tools_calls_and_results_and_only_grows(model):
    function = {"name": "get_order", "description": "Finds it.", "parameters": {"type": "object"}}
    tools = [{"type": "function", "function": function}]
    messages = [
        {"role": "system", "content": "Be brief."},
        *turn("Where is A?", "A", '{"status":"shipped"}'),
        *turn("And B?", "B", '{"error":"not_found","message":"Check it."}'),
    ]
    prompt = ""
    for length in (2, 4, 6, 8):
        body = {"messages": messages[:length], "tools": tools}
        longer = request(model, "/apply-template", body)[1]["prompt"]
        assert longer.startswith(prompt)
        prompt = longer
    assert "Finds it." in prompt
    assert '<tool_call>[{"name": "get_order", "arguments": {"id": "B"}}]</tool_call>' in prompt
    assert "And B?" in prompt.split('{"error":"not_found","message":"Check it."}')[1]


@pytest.mark.parametrize(
    ("code", "asked"),
    [
        ("invalid_arguments", "write the corrected"),
        ("unknown_tool", "write the corrected"),
        ("not_found", "tell the user"),
    ],
)
def test_only_a_call_that_was_written_wrongly_is_asked_for_again(model, code, asked):
    def last_request(messages):
        prompt = request(model, "/apply-template", {"messages": messages})[1]["prompt"]
        return prompt.rpartition("Results:")[2]

    failed = turn("Where is A?", "A", f'{{"error":"{code}","message":"No."}}')[:3]
    assert asked in last_request(failed)
    assert "tell the user" in last_request(failed + turn("", "B", "shipped")[1:3])


def test_the_users_file_is_served_under_its_own_name_without_our_template(gguf, tmp_path):
    (tmp_path / "my model.gguf").symlink_to(gguf)
    with local_model(tmp_path / "my model.gguf", tmp_path / "log") as model:
        assert request(model, "/v1/models")[1]["data"][0]["id"] == "my model"
        assert "Results:" not in request(model, "/props")[1]["chat_template"]
    assert model.child.process.returncode is not None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read the model .*: No such file"),
        (b"<html>", "is not a GGUF file"),
        (b"GGUF\x03\0\0\0", "could not load the model"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, content, message):
    file = tmp_path / "model.gguf"
    if content:
        file.write_bytes(content)
    with pytest.raises(SetupError, match=message) as raised, local_model(file, tmp_path / "log"):
        pass
    assert "\n" not in str(raised.value)


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(SetupError, match="`local` extra"), local_model(None, tmp_path / "log"):
        pass
