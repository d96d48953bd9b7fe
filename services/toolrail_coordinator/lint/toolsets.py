"""Rules on the tools that one agent has in view together."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from toolrail.v1.catalog_pb2 import Agent, App, Tool
from toolrail_coordinator.core.toolbox import matching
from toolrail_coordinator.lint.findings import Finding
from toolrail_coordinator.lint.language import pairs, sentences, terms, words
from toolrail_coordinator.lint.parameters import Parameter

_MOST_TOOLS = 20
_MOST_TWINS = 3
_SUB_AGENT = "agent:"
_ALIKE = 0.75
_SOMEWHAT_ALIKE = 0.4


def too_many_tools(app: App) -> Iterator[Finding]:
    for agent in app.agents:
        own, limit = len(_entries(agent, app)), agent.max_tools_shown
        if (count := own + agent.finish_tool + agent.ask_user) <= _MOST_TOOLS:
            continue
        if 0 < limit < own:
            problem = f"It has {count} tools, so the model sees {limit} and must search for others."
        else:
            problem = f"It has {count} tools in view. Past {_MOST_TOOLS}, models choose worse."
        yield Finding(
            agent=agent.name,
            problem=problem,
            fix="Hand groups of them to sub-agents, or put them in namespaces and narrow each run "
            'to those that it needs, as in `tools=["shop.*"]`.',
        )


def undescribed_sub_agent(app: App) -> Iterator[Finding]:
    for agent in _sub_agents(app).values():
        if not agent.description.strip():
            yield Finding(
                agent=agent.name,
                problem="It is a sub-agent with no description, so the model has only its name "
                "to go by.",
                fix="Say what to hand it and what it returns, in `description=`.",
            )


def overlapping_tools(app: App) -> Iterator[Finding]:
    """Tools that no agent here lists may well meet in another app's agent."""
    views = [_entries(agent, app) for agent in app.agents]
    views.append({tool.name for tool in app.tools}.difference(*views))
    purposes = {tool.name: _Purpose(tool) for tool in app.tools}
    for entry, agent in _sub_agents(app).items():
        as_tool = Tool(name=agent.name, description=agent.description, parameters="{}")
        purposes[entry] = _Purpose(as_tool)
    for place, (second, purpose) in enumerate(purposes.items()):
        twins = (
            first
            for first in islice(purposes, place)
            if _overlap(purposes[first], purpose) and any({first, second} <= v for v in views)
        )
        for first in islice(twins, _MOST_TWINS):  # or 1,000 alike would be 499,500 findings
            name, is_agent = purpose.tool.name, second.startswith(_SUB_AGENT)
            yield Finding(
                agent=name if is_agent else None,
                tool=None if is_agent else name,
                problem=f"It is hard to tell from {purposes[first].tool.name}.",
                fix="Merge the two, or have one's description name the other and say when each "
                "is the right one.",
            )


def _entries(agent: Agent, app: App) -> set[str]:
    """Its tools and sub-agents, with the namespaces of this app spelt out."""
    names = {tool.name for tool in app.tools}
    return {name for entry in agent.tools for name in matching(names, entry) or [entry]}


def _sub_agents(app: App) -> dict[str, Agent]:
    used = {entry for agent in app.agents for entry in agent.tools}
    return {entry: agent for agent in app.agents if (entry := _SUB_AGENT + agent.name) in used}


class _Purpose:
    def __init__(self, tool: Tool) -> None:
        summary = sentences(tool.description)[0]
        self.tool = tool
        self.name = terms(tool.name)
        # What `celsius_to_kelvin` and `kelvin_to_celsius` differ in.
        self.targets = {word for to, word in pairwise(words(tool.name)) if to == "to"}
        self.required = Parameter.whole(tool.parameters).required
        self.summary = pairs(summary) or terms(summary)
        self.description = pairs(tool.description) or terms(tool.description)

    def resembles(self, other: "_Purpose") -> bool:
        is_called_alike = (self.name, self.required) == (other.name, other.required)
        enough = _SOMEWHAT_ALIKE if is_called_alike else _ALIKE
        return (
            _likeness(self.summary, other.summary) >= enough
            and _likeness(self.description, other.description) >= enough / 2
        )

    def stands_out_from(self, other: "_Purpose") -> bool:
        """Whether it names the other, or its name and summary agree on a word that is its own."""
        name, description = other.tool.name, self.tool.description
        names_it = name in description and re.search(rf"(?a)\b{re.escape(name)}\b", description)
        own = (self.name & self.summary) - other.name - other.summary
        return bool(names_it or own or self.targets - other.targets)


def _overlap(first: _Purpose, second: _Purpose) -> bool:
    return first.resembles(second) and not (
        first.stands_out_from(second) or second.stands_out_from(first)
    )


def _likeness(first: set[str], second: set[str]) -> float:
    shared = len(first & second)
    return shared and shared / (len(first) + len(second) - shared)
