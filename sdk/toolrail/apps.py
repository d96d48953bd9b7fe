"""Finding the agents and tools of an app."""

from collections.abc import Iterable
from typing import Any

from toolrail.agents import Agent
from toolrail.connectors import Connector, Servers
from toolrail.errors import DefinitionError
from toolrail.namespaces import Namespace
from toolrail.tools import Tool
from toolrail.v1 import catalog_pb2


class Members:
    """The agents and tools among some values, with all that those agents use."""

    def __init__(self, owner: str, values: Iterable[object]) -> None:
        found = list(values)
        found += [
            each for value in found if isinstance(value, Namespace | Servers) for each in value
        ]
        for value in found:  # it grows, so sub-agents are gone through too
            if isinstance(value, Agent):
                found += [*value.tools, *value.connectors, value.validator]
        self.agents: dict[str, Agent] = _by_name(owner, Agent, found)
        self.tools: dict[str, Tool[..., Any]] = _by_name(owner, Tool, found)
        self.connectors: list[Connector] = []
        """Equal ones count as one. `spec` leaves their tools out."""
        for value in found:
            if isinstance(value, Connector) and value not in self.connectors:
                self.connectors.append(value)

    def spec(self, name: str) -> catalog_pb2.App:
        return catalog_pb2.App(
            name=name,
            tools=[tool.spec for tool in self.tools.values()],
            agents=[agent.spec for agent in self.agents.values()],
        )


def _by_name(owner: str, kind: type[Agent | Tool[..., Any]], values: list[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for member in (each for each in values if isinstance(each, kind)):
        if named.setdefault(member.name, member) is not member:
            kinds = f"{kind.__name__.lower()}s"
            raise DefinitionError(f"{owner} has two {kinds} named {member.name!r}. Rename one.")
    return named
