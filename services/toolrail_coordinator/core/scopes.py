"""The tools that a caller with its own loop may use, and the names that it knows them by."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable

from toolrail.forms import BATCH_AGENT
from toolrail.v1.catalog_pb2 import Agent, Tool
from toolrail_coordinator.core.pinning import show_tools

MAX_BATCH_CALLS = 1000

_LONGEST_NAME = 64
_NO_LIMIT = 2**31 - 1
_CALLS_AT_ONCE = 64


class Offer:
    def __init__(self, tools: Iterable[Tool], agent: Agent | None = None) -> None:
        """With no agent, only each tool's and each sub-agent's own limits hold."""
        self.tools = {tool.name: tool for tool in tools}
        self.real_names = _real_names(self.tools)
        """By plain name."""
        self.agent = Agent(
            name=BATCH_AGENT,
            max_steps=1,
            max_calls=agent.max_calls if agent else _NO_LIMIT,
            max_parallel_calls=agent.max_parallel_calls if agent else _CALLS_AT_ONCE,
            max_depth=agent.max_depth if agent else _NO_LIMIT,
            max_run_tokens=agent.max_run_tokens if agent else 0,
            max_seconds=agent.max_seconds if agent else 0,
        )
        self._shown: dict[str, Tool] = {}

    def find(self, name: str) -> Tool | None:
        """By its own name or its plain one, as the log holds it."""
        if (name := self.real_names.get(name, name)) in self.tools and name not in self._shown:
            self._shown[name] = show_tools([self.tools[name]]).tools[0]
        return self._shown.get(name)


def _real_names(names: Collection[str]) -> dict[str, str]:
    """Models' APIs take only letters, digits, "_" and "-". No stand-in may be ambiguous."""
    plain = {name: re.sub(r"[.:]", "-", name) for name in names}
    uses = Counter(plain.values())
    real = {}
    for name, stand_in in plain.items():
        if stand_in != name and (uses[stand_in] > 1 or len(stand_in) > _LONGEST_NAME):
            mark = hashlib.sha256(name.encode()).hexdigest()[:8]
            stand_in = f"{stand_in[: _LONGEST_NAME - len(mark) - 1]}_{mark}"
        real[stand_in] = name
    return real
