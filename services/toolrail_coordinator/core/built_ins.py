"""The tools that the coordinator answers itself. An agent has them only if it asks."""

import json
from typing import Any

from toolrail.payloads import to_json
from toolrail.v1 import catalog_pb2 as catalog
from toolrail.v1.event_pb2 import Call

_PROSE = {"type": "string", "description": "The whole answer, as the user will read it."}


def tools_of(agent: catalog.Agent) -> list[catalog.Tool]:
    tools = []
    if agent.ask_user:
        tools.append(
            catalog.Tool(
                name="ask_user",
                description="Ask the user one question, and wait for the answer. Use it when you "
                "cannot go on without something that no other tool can find.",
                parameters=_only("question", {"type": "string", "pattern": r"\S"}),
                effect=catalog.EFFECT_READ,
                built_in=catalog.BUILT_IN_ASK_USER,
            )
        )
    if agent.finish_tool:
        schema = json.loads(agent.output) if agent.output else _PROSE
        tools.append(
            catalog.Tool(
                name="finish",
                description="Give your final answer, which ends the task. Call it alone, once you "
                "have read the results that you need.",
                parameters=agent.output if _is_object(agent) else _only("answer", schema),
                effect=catalog.EFFECT_READ,
                built_in=catalog.BUILT_IN_FINISH,
            )
        )
    return tools


def question(call: Call) -> str:
    return str(json.loads(call.arguments)["question"])


def final_answer(agent: catalog.Agent, call: Call) -> str:
    """What a call of `finish` holds, as the model would have written it in a reply."""
    if _is_object(agent):
        return call.arguments
    answer = json.loads(call.arguments)["answer"]
    return to_json(answer) if agent.output else str(answer)


def _is_object(agent: catalog.Agent) -> bool:
    return bool(agent.output) and json.loads(agent.output).get("type") == "object"


def _only(name: str, schema: dict[str, Any]) -> str:
    """The parameters of a tool that takes one value."""
    inner = dict(schema)
    shared = {each: inner.pop(each) for each in ("$defs", "definitions") if each in inner}
    return to_json({"type": "object", "properties": {name: inner}, "required": [name]} | shared)
