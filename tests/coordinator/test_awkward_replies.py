"""Awkward replies, through the running system. The cases are model-labelled."""

import asyncio
import json

from tests.coordinator.core.streams import CASES, DONE, stream_of
from tests.rig.model import script
from tests.rig.observing import kinds, results


async def outcome(client, case, end):
    """What happened, in the form of a case's `expect`. Each tool returns what reached it."""
    body = (stream_of(case["chunks"]) + end).decode()
    run = await client.run("weather", script({"body": body}))
    assert run.status == "completed", case["id"]
    assert not (await client.replay(run.session_id)).divergence
    ran = [call for call in run.calls if call.proto.attempts]
    found = {"calls": [{"name": call.name, "arguments": json.loads(call.result)} for call in ran]}
    if errors := [call.error for call in run.calls if call.error]:
        found["error"] = " ".join(errors)
    return found if run.calls else found | {"text": run.output}


async def test_every_case_has_its_result_with_or_without_done(client):
    expected = {case["id"]: {"calls": []} | case["expect"] for case in CASES}
    for end in (DONE, b""):
        outcomes = await asyncio.gather(*(outcome(client, case, end) for case in CASES))
        assert dict(zip(expected, outcomes, strict=True)) == expected


async def test_the_log_has_the_repairs_and_the_model_is_shown_the_call_as_it_ran(fleet, client):
    markup = (
        "<tool_call>{'name': 'save_note', 'arguments': {'text': 'a', 'count': '3'}}</tool_call>"
    )
    run = await client.run("weather", script({"text": f"Noting it.\n{markup}"}))
    events = await client.events(run.session_id)
    reply = events[kinds(events).index("model_replied")].model_replied
    assert reply.repairs == ["found calls in the text"]
    assert reply.calls[0].raw_arguments == "{'text': 'a', 'count': '3'}"
    assert {"read Python syntax as JSON", "converted count to integer"} < {*reply.calls[0].repairs}
    shown = json.loads(fleet.model.requests[run.session_id][-1])["messages"][-2]
    assert shown["content"] == "Noting it."
    assert shown["tool_calls"][0]["function"]["arguments"] == '{"text":"a","count":3}'


async def test_a_server_that_does_not_stream_is_understood(client):
    made = {"id": "a", "function": {"name": "get_weather", "arguments": {"city": "Oslo"}}}
    body = json.dumps({"choices": [{"message": {"tool_calls": [made]}}]})
    run = await client.run("weather", script({"body": body, "content_type": "application/json"}))
    assert results(run) == ['{"city":"Oslo"}']
