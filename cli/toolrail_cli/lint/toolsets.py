"""Rules on the tools that one agent has in view together."""

import re
from collections.abc import Iterator
from itertools import combinations, pairwise

from toolrail.v1.catalog_pb2 import App, Tool
from toolrail_cli.lint.findings import Finding
from toolrail_cli.lint.language import pairs, sentences, terms, words
from toolrail_cli.lint.parameters import Parameter

_MOST_TOOLS = 20
_ALIKE = 0.75
_SOMEWHAT_ALIKE = 0.4


def too_many_tools(app: App) -> Iterator[Finding]:
    for agent in app.agents:
        if (count := len(agent.tools) + agent.finish_tool + agent.ask_user) > _MOST_TOOLS:
            yield Finding(
                agent=agent.name,
                problem=f"It has {count} tools in view. Past {_MOST_TOOLS}, models choose worse.",
                fix="Remove those that it seldom needs, or divide the work between several agents.",
            )


def overlapping_tools(app: App) -> Iterator[Finding]:
    """Tools that no agent here lists may well meet in another app's agent."""
    views = [set(agent.tools) for agent in app.agents]
    views.append({tool.name for tool in app.tools}.difference(*views))
    for first, second in combinations(map(_Purpose, app.tools), 2):
        names = {first.tool.name, second.tool.name}
        if _overlap(first, second) and any(names <= view for view in views):
            yield Finding(
                tool=second.tool.name,
                problem=f"It is hard to tell from {first.tool.name}.",
                fix="Merge the two, or have one's description name the other and say when each "
                "is the right one.",
            )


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
        names_it = re.search(rf"(?a)\b{re.escape(other.tool.name)}\b", self.tool.description)
        own = (self.name & self.summary) - other.name - other.summary
        return bool(names_it or own or self.targets - other.targets)


def _overlap(first: _Purpose, second: _Purpose) -> bool:
    return first.resembles(second) and not (
        first.stands_out_from(second) or second.stands_out_from(first)
    )


def _likeness(first: set[str], second: set[str]) -> float:
    return len(first & second) / (len(first | second) or 1)
