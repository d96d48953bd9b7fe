"""All that an agent may call, and which of it a run has in view.

The caller can narrow a run's tools. If more remain than `max_tools_shown`, the model sees those
that rank highest for the input, and a tool that finds the rest. Only what is in view is logged.
"""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain, zip_longest

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_SUB_AGENT, Agent, Tool
from toolrail_coordinator.core import built_ins
from toolrail_coordinator.core.pinning import show, show_tools
from toolrail_coordinator.core.ranking import Index
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.tokens import estimate

FOUND_AT_ONCE = 5
_MOST_KEPT = 40
_TOOL_TOKENS = 40


def matching(names: Collection[str], entry: str) -> list[str]:
    """Those that a name or a namespace, such as "github.*", stands for."""
    if entry.endswith(".*"):
        return [name for name in names if name.startswith(entry[:-1])]
    return [entry] if entry in names else []


class Toolbox:
    def __init__(self, agent: Agent, tools: Sequence[Tool], validator: Tool | None) -> None:
        self.agent = agent
        self.tools = {tool.name: tool for tool in tools}
        self._validator = validator
        self._pins: dict[tuple[object, ...], pb.AgentPinned] = {}

    def pin(self, session: Session, tokens: float = math.inf) -> pb.AgentPinned:
        """`tokens` limits the tools in view, where the model can search for the rest."""
        names, extras = self._allowed(session), built_ins.tools_of(self.agent)
        has_references = any(self.tools[name].by_reference for name in names)
        if 0 < (most := self.agent.max_tools_shown) < len(names):
            extras.append(built_ins.search_tools(built_ins.free_name("search_tools", self.tools)))
            names = self._most_relevant(session, names, max(most - len(extras), 1), tokens)
        if session.reader:
            extras.append(built_ins.read_result(session.reader))
        tools = [*(self.tools[name] for name in names), *extras]

        key = (has_references, *(tool.name for tool in tools))
        if key not in self._pins:
            pinned = show(self.agent, tools, self._validator)
            pinned.labels_results = has_references
            self._pins = {key: pinned}  # most runs of most agents pin the same
        return _within_allowance(self._pins[key], session.run.started)

    def add(self, session: Session, names: Collection[str]) -> pb.Event | None:
        """Bring those of the names into view that the run may use."""
        addable = set(self._allowed(session)).difference(session.tools)
        new = [name for name in dict.fromkeys(names) if name in addable]
        return pb.Event(tools_added=show_tools([self.tools[n] for n in new])) if new else None

    def search(self, session: Session, call: Call) -> list[str]:
        query = json.loads(call.made.arguments)["query"]
        allowed = set(self._allowed(session))
        return [name for name in self._ranked(query) if name in allowed][:FOUND_AT_ONCE]

    def _allowed(self, session: Session) -> list[str]:
        names, started = _narrowed(self.tools, session), session.run.started
        depth = started.parent.allowance.depth if started.HasField("parent") else 1
        if depth and self.agent.max_depth:
            return list(names)
        return [name for name in names if self.tools[name].built_in != BUILT_IN_SUB_AGENT]

    def _most_relevant(
        self, session: Session, allowed: list[str], places: int, tokens: float
    ) -> list[str]:
        """What the model has found or lately used stays, and takes up to half of the places."""
        known, run, found = set(allowed), session.run, session.found[::-1]
        used = (call.made.name for call in reversed(session.calls[-_MOST_KEPT:]))
        wanted = chain([self.agent.tool_choice], found[:FOUND_AT_ONCE], used, found)
        kept = [name for name in dict.fromkeys(wanted) if name in known][:_MOST_KEPT]

        query = run.joined[-1].input.input if run.joined else run.started.input
        known.difference_update(kept)
        in_order = dict.fromkeys(chain(self._ranked(query), session.tools, allowed))
        ranked = [name for name in in_order if name in known][
            : max(places - len(kept), places // 2)
        ]

        chosen = set[str]()
        for name in filter(None, chain.from_iterable(zip_longest(kept, ranked))):
            tool = self.tools[name]
            tokens -= estimate(f"{name}{tool.description}{tool.parameters}".encode()) + _TOOL_TOKENS
            if tokens < 0 and chosen:
                break
            chosen.add(name)
        return [name for name in allowed if name in chosen]  # in one order, for the server's cache

    def _ranked(self, query: str) -> Iterable[str]:
        return self._index.rank(query, len(self.tools))

    @cached_property
    def _index(self) -> Index:
        return Index(list(self.tools.values()))


def is_too_wide(session: Session) -> bool:
    """Whether input that joined the run has ruled out a tool that is in view."""
    if not session.run.narrowings:
        return False
    left = _narrowed(session.tools, session)
    return any(
        name not in left and (tool.contract or tool.built_in == BUILT_IN_SUB_AGENT)
        for name, tool in session.tools.items()
    )


def _narrowed(names: Collection[str], session: Session) -> Collection[str]:
    """Those that are in each of the run's narrowings, in their order."""
    for narrowing in session.run.narrowings:
        kept = {name for entry in narrowing.names for name in matching(names, entry)}
        names = {name: None for name in names if name in kept}
    return names


def _within_allowance(pinned: pb.AgentPinned, started: pb.RunStarted) -> pb.AgentPinned:
    if not started.HasField("parent"):
        return pinned
    limited = pb.AgentPinned()
    limited.CopyFrom(pinned)
    agent, allowance = limited.agent, started.parent.allowance
    agent.max_calls = min(agent.max_calls, allowance.calls)
    agent.max_depth = min(agent.max_depth, allowance.depth)
    agent.max_run_tokens = min(filter(None, [agent.max_run_tokens, allowance.tokens]), default=0)
    return limited
