"""What is sent to which kind of server, and what happens when one fails."""

import json
from contextlib import AsyncExitStack

import pytest

from tests.coordinator.core.sessions import started
from tests.rig.fleet import free_port, open_fleet
from tests.rig.model import call, script, scripted_model
from tests.rig.observing import errors, refusal, results
from toolrail.errors import SetupError
from toolrail_coordinator.model.client import ModelClient
from toolrail_coordinator.settings import ModelSettings

APP = """
from typing import Annotated
from pydantic import Field
from toolrail import Agent, tool

@tool(effect="read")
async def shout(word: Annotated[str, Field(max_length=5)]) -> str:
    return word.upper()

plain = Agent(name="plain", tools=[shout])
engine = Agent(name="engine", tools=[shout], model="sg", fallback_model="default")
asleep = Agent(name="asleep", model="down", fallback_model="sg")
lost = Agent(name="lost", model="nowhere")
"""
STEP = [call("shout", word="hi")]


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    async with AsyncExitStack() as stack:
        fleet = await stack.enter_async_context(open_fleet(tmp_path_factory.mktemp("engines")))
        fleet.sglang = await stack.enter_async_context(scripted_model())
        fleet.sglang.card = {"id": "qwen", "owned_by": "sglang", "max_model_len": 8192}
        (app := fleet.folder / "engines.py").write_text(APP)
        await fleet.start(
            app=app,
            models="sg,down",
            models_sg_url=fleet.sglang.url,
            models_sg_api_key="sg-key",
            models_down_url=f"http://127.0.0.1:{free_port()}/v1",
        )
        yield fleet


@pytest.fixture(scope="module")
def client(fleet):
    return fleet.client()


def sent(model, run):
    return [json.loads(body) for body in model.requests[run.session_id]]


async def test_another_server_gets_nothing_that_only_sglang_knows(fleet, client):
    request, _ = sent(fleet.model, await client.run("plain", script(STEP)))
    assert set(request) == {"messages", "tools", "model", "max_tokens", "stream", "stream_options"}
    function = request["tools"][0]["function"]
    assert (
        "strict" not in function and function["parameters"]["properties"]["word"]["maxLength"] == 5
    )


async def test_sglang_gets_a_salt_a_priority_and_a_safe_grammar(fleet, client):
    run = await client.run("engine", script([*STEP, call("shout", word="too long")]))
    assert errors(run) == [None, "invalid_arguments"]
    first, second = sent(fleet.sglang, run)
    assert (first["model"], first["max_tokens"]) == ("qwen", 2048)
    assert (first["priority"], second["priority"]) == (0, 1)
    assert first["cache_salt"] == second["cache_salt"] and "default" not in first["cache_salt"]
    function = first["tools"][0]["function"]
    assert function["strict"] and first["tools"] == second["tools"]
    assert function["parameters"]["properties"] == {
        "word": {"type": "string", "description": "(maxLength: 5)"}
    }
    assert fleet.sglang.headers[run.session_id][0]["Authorization"] == "Bearer sg-key"
    assert not (await client.replay(run.session_id)).divergence


async def test_a_grammar_that_will_not_compile_is_dropped_for_the_session(fleet, client):
    run = await client.run("engine", script({"calls": STEP, "faults": ["grammar"]}))
    assert results(run) == ["HI"]
    strict = ["strict" in each["tools"][0]["function"] for each in sent(fleet.sglang, run)]
    assert strict == [True, False, False]
    assert any(each.model_failed.bad_grammar for each in await client.events(run.session_id))
    assert "without constrained decoding" in fleet.coordinators[0].log
    assert not (await client.replay(run.session_id)).divergence


async def test_the_fallback_takes_a_step_that_the_model_fails_twice(fleet, client):
    run = await client.run("engine", script({"calls": STEP, "faults": [503, 503]}))
    assert results(run) == ["HI"]
    assert [len(each["messages"]) for each in sent(fleet.sglang, run)] == [2, 2, 4]
    assert all("cache_salt" not in each for each in sent(fleet.model, run))
    assert "Authorization" not in fleet.model.headers[run.session_id][0]
    assert not (await client.replay(run.session_id)).divergence


async def test_the_run_fails_only_when_the_fallback_has_refused_too(fleet, client):
    run = await client.run("engine", script(text="never", faults=[400]))
    assert run.status == "failed"
    assert (len(sent(fleet.sglang, run)), len(sent(fleet.model, run))) == (1, 1)


async def test_a_model_that_was_down_at_the_start_is_passed_over(fleet, client):
    run = await client.run("asleep", "hello")
    assert (run.output, len(sent(fleet.sglang, run))) == ("You said: hello", 1)


async def test_a_model_that_the_coordinator_lacks_is_refused_by_name(client):
    error = await refusal(client.run("lost", "hello"))
    assert error.status == "FAILED_PRECONDITION" and "'nowhere'" in error.message


async def test_a_fallback_that_refuses_does_not_cost_the_model_its_tries(fleet, client):
    fleet.model.refuses_with = 404
    try:
        run = await client.run("engine", script(text="ok", faults=[503, 503]))
    finally:
        fleet.model.refuses_with = None
    assert (run.output, len(sent(fleet.sglang, run)), len(sent(fleet.model, run))) == ("ok", 3, 1)


@pytest.mark.parametrize("odd", [{"max_model_len": "8192"}, {"meta": "x"}, {"id": "alias"}])
async def test_an_engine_is_known_only_once_it_is_ready_and_despite_an_odd_card(odd):
    async with scripted_model() as server:
        server.card, server.refuses_with = {"id": "m", "owned_by": "sglang"} | odd, 503
        model = ModelClient(ModelSettings(server.url, name="m"), "secret")
        with pytest.raises(SetupError, match="HTTP 503"):
            await model.connect()
        server.refuses_with = None
        await model.connect()
        await model.close()
    a, b = (json.loads(model.settings_for(started().session, each, 100)) for each in "ab")
    assert model.context is None and a["cache_salt"] != b["cache_salt"]
