"""Which version of each agent and tool is current, given what one tenant's workers published."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count

from google.protobuf.timestamp_pb2 import Timestamp

from toolrail.v1.batch_pb2 import Scope
from toolrail.v1.catalog_pb2 import EFFECT_READ, Agent, App, Holdup, Tool
from toolrail_coordinator.core import built_ins
from toolrail_coordinator.core.schemas import UncheckedError, compile_schema
from toolrail_coordinator.core.scopes import Offer
from toolrail_coordinator.core.toolbox import Toolbox, matching
from toolrail_coordinator.core.weights import levels

MAX_SCHEMA_BYTES = 2**20
MAX_SCHEMA_DEPTH = 200

_MOST_OFFERS = 256
_COMMON_NAMES = frozenset({"agent", "agents", "app", "main", "server", "tools", "worker"})


class CatalogError(Exception):
    """An agent cannot be run, or an app cannot be published."""


@dataclass(frozen=True)
class Version:
    """One version of an app, and its live workers with the queues that each serves."""

    app: App
    workers: dict[str, Sequence[str]]
    id: str = ""
    published: Timestamp | None = None
    holdups: dict[str, Sequence[Holdup]] = field(default_factory=dict)
    """By worker."""


class Catalog:
    """The current version of a name is the newest with a live worker, or else the newest.

    Of those with a live worker, one that has more of its MCP servers' tools comes first, and
    before that a tool's version whose resources are open.
    """

    def __init__(self, versions: Iterable[Version] = ()) -> None:
        """`versions` come in the order in which they were first published."""
        self.versions = list(versions)
        self._agents: dict[str, Agent] = {}
        self._tools: dict[str, Tool] = {}
        self._workers: dict[str, set[str]] = {}
        self._live_owners: dict[tuple[str, str], str] = {}
        self._toolboxes: dict[str, Toolbox] = {}
        self._offers: dict[tuple[str, ...], Offer] = {}
        self._sources: dict[tuple[str, str], Version] = {}
        self._holdups = {
            (worker, name): holdup
            for version in self.versions
            for worker, holdups in version.holdups.items()
            for holdup in holdups
            for name in holdup.tools
        }
        served: dict[str, tuple[Tool, Version]] = {}
        ready: dict[str, tuple[Tool, Version]] = {}
        for version in sorted(self.versions, key=_fitness):
            self._agents |= {agent.name: agent for agent in version.app.agents}
            self._tools |= {tool.name: tool for tool in version.app.tools}
            self._sources |= dict.fromkeys(_names(version.app), version)
            if version.workers:
                self._live_owners |= dict.fromkeys(_names(version.app), version.app.name)
            for tool in version.app.tools:
                for worker, queues in version.workers.items():
                    if not queues or tool.queue in queues:
                        self._workers.setdefault(tool.contract, set()).add(worker)
                        served[tool.name] = tool, version
                        if (worker, tool.name) not in self._holdups:
                            ready[tool.name] = tool, version
        for name, (tool, version) in (served | ready).items():
            self._tools[name], self._sources["tool", name] = tool, version

    def tools(self) -> list[tuple[Tool, Version]]:
        """The current ones by name, each with the version that it is from."""
        return [(self._tools[name], self._sources["tool", name]) for name in sorted(self._tools)]

    def agents(self) -> list[tuple[Agent, Version]]:
        return [(self._agents[name], self._sources["agent", name]) for name in sorted(self._agents)]

    def toolbox(self, name: str) -> Toolbox:
        """The agent and its tools as they are now."""
        if name not in self._toolboxes:
            agent = self._agents.get(name)
            if agent is None:
                known = ", ".join(sorted(self._agents)) or "none"
                raise CatalogError(
                    f"No agent is named {name[:100]!r} (published: {known}). Check the name, or "
                    "start a worker for the app that defines it."
                )
            needed = [*agent.tools, *filter(None, [agent.output_validator])]
            found = {each: self.named(each) for each in needed}
            if missing := [each for each in needed if not found[each]]:
                raise CatalogError(
                    f"Agent {name!r} uses {', '.join(map(repr, missing))}, which no worker has "
                    "published. Start a worker for the app that defines it."
                )
            tools = [tool for each in agent.tools for tool in found[each]]
            self._toolboxes[name] = Toolbox(agent, tools, self._tools.get(agent.output_validator))
        return self._toolboxes[name]

    def offer(self, scope: Scope) -> Offer:
        """The tools in the scope as they are now."""
        if (key := (scope.agent, *scope.tools)) not in self._offers:
            if len(self._offers) >= _MOST_OFFERS:
                self._offers.clear()
            self._offers[key] = self._new_offer(scope)
        return self._offers[key]

    def with_app(self, app: App) -> "Catalog":
        """As it would be if this version had replaced the app's others."""
        replaced = self.name_of_earlier(app) or app.name
        others = [each for each in self.versions if each.app.name != replaced]
        return Catalog([*others, Version(app, {"": ()})])

    def name_for(self, app: App) -> str:
        """Owners who each call their file app.py get "app", "app~2" and so on."""
        if name := self.name_of_earlier(app):
            return name
        taken = {each.app.name for each in self.versions if each.workers}
        names = chain([app.name], (f"{app.name}~{number}" for number in count(2)))
        return next(name for name in names if name not in taken)

    def name_of_earlier(self, app: App) -> str | None:
        """Of the app that this is a version of. A common name does not tell, so its members do."""
        if app.name not in _COMMON_NAMES:
            return app.name
        namesakes = [e.app for e in self.versions if e.app.name.partition("~")[0] == app.name]
        likeness, name = max(((_likeness(app, e), e.name) for e in namesakes), default=(0, ""))
        return name if likeness else None

    def serves_as_read(self, tool: Tool) -> bool:
        """Whether a worker does. The tool may be of an app that nobody has published."""
        current = self._tools.get(tool.name) or Tool()
        if current.hook_seconds:  # it starts work elsewhere, which a trial could leave running
            return False
        terms = [(e.effect, e.contract, e.approval, e.has_check) for e in (tool, current)]
        return terms[0] == terms[1] and current.effect == EFFECT_READ and bool(self.workers(tool))

    def has_agent(self, name: str) -> bool:
        return name in self._agents

    def workers(self, tool: Tool) -> set[str]:
        """The live workers that serve this very contract."""
        return self._workers.get(tool.contract, set())

    def holdup(self, tool: Tool, worker: str = "") -> Holdup | None:
        """What keeps that worker from running the tool. With none: the best of all its workers'."""
        workers = [worker] if worker else self.workers(tool)
        holdups = [self._holdups.get((each, tool.name)) for each in workers]
        return min(holdups, key=lambda each: each.kind if each else 0, default=None)

    def is_superseded(self, tool: Tool) -> bool:
        """Whether this contract lost its last worker to a version that changed or dropped it."""
        current = self._tools.get(tool.name)
        return not self.workers(tool) and (current is None or bool(self.workers(current)))

    def check_names_are_free(self, app: App) -> None:
        for kind, name in _names(app):
            if (owner := self._live_owners.get((kind, name), app.name)) != app.name:
                raise CatalogError(
                    f"The {kind} name {name!r} belongs to the running app {owner!r}. Rename one of "
                    "the two, or name the other app's tool as a string instead of importing it."
                )

    def _new_offer(self, scope: Scope) -> Offer:
        toolbox = self.toolbox(scope.agent) if scope.agent else None
        known = toolbox.tools if toolbox else self._callable()
        chosen: dict[str, Tool] = {}
        for entry in dict.fromkeys(scope.tools or (["*"] if toolbox else [])):
            found = {name: known[name] for name in _in_scope(known, entry)}
            if not (found or entry in ("*", "agent:*")):
                owner = f"agent {scope.agent!r} lacks" if toolbox else "no worker has published"
                raise CatalogError(f"`tools` names {entry[:100]!r}, which {owner}.")
            chosen |= found
        return Offer(chosen.values(), toolbox.agent if toolbox else None)

    def _callable(self) -> dict[str, Tool]:
        """Every tool, and every agent as one. An agent may share its name with a tool."""
        hidden = self._validators()
        known = {name: tool for name, tool in sorted(self._tools.items()) if name not in hidden}
        for name, agent in sorted(self._agents.items()):
            tool = known[f"agent:{name}"] = built_ins.sub_agent(agent)
            tool.name = f"agent:{name}"
        return known

    def _validators(self) -> set[str]:
        """An app's older version may have one that no current agent names."""
        return {agent.output_validator for each in self.versions for agent in each.app.agents}

    def named(self, entry: str) -> list[Tool]:
        """What one entry of an agent's tools stands for."""
        if entry.startswith("agent:"):
            agent = self._agents.get(entry.removeprefix("agent:"))
            return [built_ins.sub_agent(agent)] if agent else []
        if not entry.endswith(".*"):
            return [self._tools[entry]] if entry in self._tools else []
        hidden = self._validators()
        names = sorted(matching(self._tools.keys() - hidden, entry))
        return [self._tools[name] for name in names]


def _fitness(version: Version) -> tuple[bool, int]:
    return (True, -version.app.servers_without_tools) if version.workers else (False, 0)


def _in_scope(names: Collection[str], entry: str) -> list[str]:
    if entry in ("*", "agent:*"):
        return [name for name in names if name.startswith("agent:") == (entry == "agent:*")]
    return matching(names, entry)


def check_app(app: App) -> None:
    """Refuse what would fail only once a run used it."""
    for tool in app.tools:
        _check_schema(tool.parameters, f"The parameters of tool {tool.name!r} are")
        if not set(tool.by_reference) <= set(compile_schema(tool.parameters).names):
            raise CatalogError(f"Tool {tool.name!r} takes by reference a parameter that it lacks.")
        if tool.built_in:
            raise CatalogError(f"Tool {tool.name!r} cannot be both published and built in.")
        if not (tool.effect and tool.contract and tool.timeout_seconds > 0):
            raise CatalogError(f"Tool {tool.name!r} needs an effect, a contract and a timeout.")
    for agent in app.agents:
        if not (agent.max_steps and agent.max_calls and agent.max_parallel_calls):
            raise CatalogError(f"Agent {agent.name!r} needs all three of its limits.")
        if not math.isfinite(agent.temperature):
            raise CatalogError(f"The temperature of agent {agent.name!r} must be a finite number.")
        if agent.output:
            _check_schema(agent.output, f"The output of agent {agent.name!r} is")
        for tool in built_ins.tools_of(agent):
            _check_schema(tool.parameters, f"The output of agent {agent.name!r}, as a call, is")


def _check_schema(schema: str, subject: str) -> None:
    if len(schema.encode()) > MAX_SCHEMA_BYTES:
        raise CatalogError(f"{subject} past the limit of {MAX_SCHEMA_BYTES // 2**20} MiB.")
    try:
        if sum(1 for _ in levels(json.loads(schema))) > MAX_SCHEMA_DEPTH:
            raise RecursionError
        compile_schema(schema)
    except RecursionError:
        raise CatalogError(f"{subject} past the limit of {MAX_SCHEMA_DEPTH} levels.") from None
    except UncheckedError as error:
        raise CatalogError(f"{subject} too complex: {error}.") from error
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        raise CatalogError(f"{subject} not a valid JSON Schema: {cause}.") from error


def _likeness(app: App, other: App) -> float:
    """It is 0 unless they share an agent, or half of the smaller one's names."""
    ours, theirs = set(_names(app)), set(_names(other))
    shared = ours & theirs
    is_kin = 2 * len(shared) >= min(len(ours), len(theirs)) or "agent" in dict(shared)
    return (len(shared) + 1) / (len(ours | theirs) + 1) if is_kin else 0


def _names(app: App) -> list[tuple[str, str]]:
    tools = [("tool", tool.name) for tool in app.tools]
    return tools + [("agent", agent.name) for agent in app.agents]
