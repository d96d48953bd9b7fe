"""Streams built chunk by chunk, and what the core makes of them.

The cases in `model-replies.jsonl` are model-labelled. Each has the `choices[0]` objects of a
stream, the calls that must run, the code of the one that is refused, or the unchanged answer.
"""

import json
from pathlib import Path

from tests.coordinator.core.sessions import started
from tests.rig.weather import WEATHER_TOOLS
from toolrail_coordinator.core.replies import Reply
from toolrail_coordinator.core.validation import read_reply

DONE = b"data: [DONE]\n\n"
CASES = list(
    map(json.loads, Path(__file__).with_name("model-replies.jsonl").read_bytes().splitlines())
)
WEATHER = started(*(tool.spec for tool in WEATHER_TOOLS)).session


def event(chunk, ensure_ascii=True):
    return f"data: {json.dumps(chunk, ensure_ascii=ensure_ascii)}\n\n".encode()


def delta(**fields):
    return event({"choices": [{"delta": fields}]})


def fragment(index=0, id=None, **function):
    return delta(tool_calls=[{"index": index, "id": id, "function": function}])


def finish(reason="stop"):
    return event({"choices": [{"finish_reason": reason}]})


def decode(*pieces):
    reply = Reply()
    for piece in pieces:
        reply.feed(piece)
    reply.close()
    return reply


def stream_of(choices):
    return b"".join(event({"choices": [choice]}) for choice in choices)


def replied(*pieces, session=WEATHER):
    return read_reply(session, decode(*pieces))


def verdicts(reply):
    """Each call's refusal, or else its name and arguments."""
    return [c.refusal.error or (c.name, json.loads(c.arguments)) for c in reply.calls]


def weather(city):
    return "get_weather", {"city": city}


def note(text, **more):
    return "save_note", {"text": text} | more


ALERTS = "list_alerts", {}
INVALID, TRUNCATED, UNKNOWN = "invalid_arguments", "truncated", "unknown_tool"
