"""An agent and its tools as the model is shown them. The log holds these words."""

from collections.abc import Sequence

from toolrail.v1.catalog_pb2 import Agent, Tool
from toolrail.v1.event_pb2 import AgentPinned
from toolrail_coordinator.core.grammar import grammar_safe
from toolrail_coordinator.core.references import shown_parameters

_ADVICE = (
    "If a tool finds nothing, say so, and make nothing up. "
    "After a failed call, say what you are changing before you call again."
)


def show(agent: Agent, tools: Sequence[Tool], output_validator: Tool | None) -> AgentPinned:
    pinned = show_tools(tools)
    pinned.MergeFrom(AgentPinned(agent=agent, output_validator=output_validator))
    pinned.agent.instructions = _instructions(agent)
    pinned.agent.ClearField("tools")
    return pinned


def show_tools(tools: Sequence[Tool]) -> AgentPinned:
    pinned = AgentPinned(tools=tools)
    for tool in pinned.tools:
        tool.description = description(tool)
        tool.shown_parameters = shown_parameters(tool) if tool.by_reference else ""
        for workers_only in ("examples", "errors", "output", "effect_is_assumed"):
            tool.ClearField(workers_only)
        if loosened := grammar_safe(tool.shown_parameters or tool.parameters):
            pinned.grammar_schemas[tool.name] = loosened
    return pinned


def rearranged(old: AgentPinned | None, new: AgentPinned) -> AgentPinned:
    """The new choice of tools, with the agent and each tool that stays as the run has had them."""
    assert old
    had = {tool.name: tool for tool in old.tools}
    pinned = AgentPinned()
    pinned.CopyFrom(old)
    pinned.ClearField("tools")
    pinned.ClearField("grammar_schemas")
    for tool in new.tools:
        pinned.tools.append(had.get(tool.name, tool))
        if loosened := (old if tool.name in had else new).grammar_schemas.get(tool.name):
            pinned.grammar_schemas[tool.name] = loosened
    return pinned


def _instructions(agent: Agent) -> str:
    parts = [agent.instructions]
    if agent.advice and agent.tools and agent.tool_choice != "none":
        parts.append(_ADVICE)
    if agent.tool_choice not in ("", "none"):
        tool = "a tool" if agent.tool_choice == "required" else agent.tool_choice
        parts.append(f"Begin each request by calling {tool}.")
    if agent.output:
        parts.append(f"Your final answer must be only JSON that fits this schema: {agent.output}")
    return "\n\n".join(filter(None, parts))


def description(tool: Tool) -> str:
    parts = [tool.description]
    if tool.examples:
        parts.append("\n".join(["Examples of arguments:", *tool.examples]))
    if tool.errors:
        parts.append("\n".join(["Errors:", *(f"{e.code}: {e.meaning}" for e in tool.errors)]))
    return "\n\n".join(filter(None, parts))
