"""The tools that the coordinator answers itself. A run sees each only if it has a use for it."""

import json
from collections.abc import Container
from typing import Any

from toolrail.payloads import to_json
from toolrail.schemas import object_with
from toolrail.v1 import catalog_pb2 as catalog
from toolrail.v1.event_pb2 import Call
from toolrail_coordinator.core.decoding.values import fraction, write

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
                parameters=agent.output if is_object(agent.output) else _only("answer", schema),
                effect=catalog.EFFECT_READ,
                built_in=catalog.BUILT_IN_FINISH,
            )
        )
    return tools


def read_result(name: str) -> catalog.Tool:
    properties = {
        "source": {
            "type": "string",
            "description": 'A result, as "r3", or a part of its JSON, as "r3/items/0".',
        },
        "offset": {"type": "integer", "minimum": 0, "description": "The character to start at."},
        "search": {
            "type": "string",
            "description": "Text to find. With no source, in all results.",
        },
    }
    return catalog.Tool(
        name=name,
        description="Read or search earlier results that were truncated, hidden or summarised.",
        parameters=to_json({"type": "object", "properties": properties}),
        effect=catalog.EFFECT_READ,
        built_in=catalog.BUILT_IN_READ_RESULT,
    )


def search_tools(name: str) -> catalog.Tool:
    query = {
        "type": "string",
        "description": "What the tool should do, in the tools' own language.",
    }
    return catalog.Tool(
        name=name,
        description="Find more tools. You have more than you see: use this if none of these fits.",
        parameters=_only("query", query),
        effect=catalog.EFFECT_READ,
        built_in=catalog.BUILT_IN_SEARCH_TOOLS,
    )


def sub_agent(agent: catalog.Agent) -> catalog.Tool:
    task = {
        "type": "string",
        "pattern": r"\S",
        "description": "The whole task. The agent sees nothing else of this conversation.",
    }
    return catalog.Tool(
        name=agent.name,
        description=agent.description
        or f"Give a task to the agent {agent.name}, and get its answer.",
        parameters=_only("task", task),
        effect=catalog.EFFECT_WRITE,
        built_in=catalog.BUILT_IN_SUB_AGENT,
    )


def free_name(name: str, taken: Container[str]) -> str:
    """An agent's own tool keeps its name."""
    while name in taken:
        name += "_"
    return name


def question(call: Call) -> str:
    return str(json.loads(call.arguments)["question"])


def final_answer(agent: catalog.Agent, call: Call) -> str:
    """What a call of `finish` holds, as the model would have written it in a reply."""
    if is_object(agent.output):
        return call.arguments
    answer = json.loads(call.arguments, parse_float=fraction)["answer"]
    return write(answer) if agent.output else str(answer)


def is_object(output: str) -> bool:
    return bool(output) and json.loads(output).get("type") == "object"


def _only(name: str, schema: dict[str, Any]) -> str:
    """The parameters of a tool that takes one value."""
    return to_json(object_with(name, schema))
