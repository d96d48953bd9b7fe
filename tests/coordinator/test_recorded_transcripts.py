"""Real transcripts, from the JSON Lines file that TOOLRAIL_TEST_TRANSCRIPTS names."""

import json
import os
from pathlib import Path

import pytest

FILE = os.environ.get("TOOLRAIL_TEST_TRANSCRIPTS")
pytestmark = pytest.mark.skipif(not FILE, reason="TOOLRAIL_TEST_TRANSCRIPTS names no file")

APP = """
from toolrail import Agent, Context, Tool

def recorded(ctx: Context, **_):
    return ctx.memory["results"].pop(0)

tools = [
    Tool(name=name, description="", parameters={{}}, function=recorded, effect="write")
    for name in {names}
]
agent = Agent(name="recorded", tools=tools, max_steps=100, max_repeats=None)
"""


async def test_they_come_out_as_they_went_in(client):
    data = Path(FILE).read_bytes()
    for session_id, line in zip(await client.import_sessions(data), data.splitlines(), strict=True):
        exported = await client.export_session(session_id, format="openai")
        assert json.loads(exported) == json.loads(line)
        assert not (await client.replay(session_id)).divergence


def calls(message):
    return [each["function"] for each in message.get("tool_calls") or ()]


def essence(message):
    return message["role"], message["content"] or "", calls(message)


async def test_driven_through_the_live_loop_they_replay_exactly(own_fleet):
    transcripts = [json.loads(line)["messages"][1:] for line in Path(FILE).read_text().splitlines()]
    names = {c["name"] for messages in transcripts for each in messages for c in calls(each)}
    (app := own_fleet.folder / "recorded.py").write_text(APP.format(names=sorted(names)))
    await own_fleet.start(app=app)
    client = own_fleet.client()

    for messages in transcripts:
        replies = [each for each in messages if each["role"] == "assistant"]
        steps = iter({"text": each["content"] or "", "calls": calls(each)} for each in replies)
        first, *later = [each["content"] for each in messages if each["role"] == "user"]
        own_fleet.model.players[first] = lambda _, steps=steps: next(steps, {"text": "The end."})
        memory = {"results": [each["content"] for each in messages if each["role"] == "tool"]}
        session_id = (await client.run("recorded", first, memory=memory)).session_id
        for text in later:
            await client.run("recorded", text, session_id=session_id)

        report = await client.replay(session_id)
        assert (report.divergence, report.prompts) == ("", len(replies) + 1)
        _, *said, _ = json.loads(await client.export_session(session_id, format="openai"))[
            "messages"
        ]
        assert list(map(essence, said)) == list(map(essence, messages))
