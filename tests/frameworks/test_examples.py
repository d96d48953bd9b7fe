"""The examples, with their own frameworks, a real fleet and a scripted model."""

import asyncio
import json
import uuid
from importlib import import_module

import pytest
from anthropic.types import Message
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletion
from openai.types.responses import ResponseFunctionToolCall

from tests.rig.fleet import KEY, until
from tests.rig.model import call, script


@pytest.fixture(params=["langgraph", "openai_agents", "pydantic_ai"])
def answer(request, fleet, monkeypatch):
    settings = {
        "TOOLRAIL_ADDRESS": fleet.coordinators[0].address,
        "TOOLRAIL_API_KEY": KEY,
        "OPENAI_BASE_URL": fleet.model.url,
        "OPENAI_API_KEY": "unused",
        "MODEL": "scripted",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    example = import_module(f"examples.frameworks.with_{request.param}")

    async def results(agent, *steps, user="ann"):
        return json.loads(await example.answer(script(*steps), agent, user))

    return results


async def test_its_calls_run_here_and_share_a_session(answer, client):
    user = uuid.uuid4().hex
    first = [
        call("append", key="k", value=1),
        call("echo", value="é"),
        call("weeks", span={"days": 3}),
    ]
    *results, refused, memory = await answer("agent", first, [call("recall")], user=user)
    assert (results, memory) == (["[1]", "é"], '{"k":[1]}')
    assert json.loads(refused)["error"] == "invalid_arguments"
    (session,) = [each async for each in client.list_sessions(user=user)]
    assert not (await client.replay(session.id)).divergence


async def test_the_agent_survives_a_tool_that_segfaults(answer):
    step = [call("isolated_segfault"), call("sibling", label="fine"), call("write_segfault")]
    read, sibling, write, after = await answer("reckless", step, [call("sibling", label="after")])
    assert [json.loads(each)["error"] for each in (read, write)] == ["crashed", "outcome_unknown"]
    assert (sibling, after) == ("fine", "after")


async def test_it_waits_for_an_approval(answer, fleet, client):
    label = uuid.uuid4().hex
    answering = asyncio.ensure_future(answer("agent", [call("guarded_write", label=label)]))

    async def pending():
        return [each async for each in client.list_pending() if each.arguments == {"label": label}]

    (waiting,) = await until(pending)
    assert not fleet.journal(label=label)
    await client.approve(waiting, by="boss")
    assert await answering == [label]


async def test_a_dotted_name_reaches_the_model_without_its_dot(answer, client):
    name = (await client.list_tools("anthropic", agent="traveller"))[0]["name"]
    (result,) = await answer("traveller", [call(name)])
    assert name.startswith("travel-") and "unknown_tool" not in result


async def test_the_sdks_own_objects_are_calls(client):
    function = {"name": "echo", "arguments": '{"value": 1}'}
    message = {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "function", "function": function}],
    }
    # `construct` is how the SDKs make their objects from a response.
    completion = ChatCompletion.construct(
        choices=[{"finish_reason": "tool_calls", "message": message}]
    )
    block = {"type": "tool_use", "id": "a", "name": "echo", "input": {"value": 1}}
    claude = Message.construct(
        content=[{"type": "text", "text": "Hm."}, block], stop_reason="tool_use"
    )
    item = ResponseFunctionToolCall(type="function_call", call_id="a", **function)
    langchain = AIMessage(
        "", invalid_tool_calls=[{"id": "a", "name": "echo", "args": "{'value': 1}"}]
    )

    openai = {"role": "tool", "tool_call_id": "a", "content": "1"}
    anthropic = {"type": "tool_result", "tool_use_id": "a", "content": "1", "is_error": False}
    for calls, expected in [
        (completion, openai),
        (completion.choices[0].message.tool_calls, openai),
        (claude, anthropic),
        (claude.content, anthropic),
        ([item], {"type": "function_call_output", "call_id": "a", "output": "1"}),
        (langchain, openai),
    ]:
        assert (await client.execute(calls, tools=["echo"])).results == [expected]
