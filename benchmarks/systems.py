"""The systems that are compared, and what a driver is given and gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.bystanders import Bystanders
from benchmarks.spec import Spec

Converse = Callable[[Spec], Awaitable[str]]
"""Runs one session to its end, and returns the model's final answer."""


@dataclass(frozen=True)
class Config:
    model_url: str
    store_url: str
    directory: Path
    variant: str
    stream: bool
    bystanders: Bystanders


@dataclass(frozen=True)
class System:
    title: str
    driver: str
    store: Literal["postgres", "temporal"] | None
    variant: str = ""
    durable_peer: bool = False  # commits each step before the next, so it counts for the ratio


TOOLRAIL, TRACED = "toolrail", "toolrail:traced"
SYSTEMS = {
    TOOLRAIL: System("Toolrail", "toolrail", "postgres"),
    TRACED: System("Toolrail traced", "toolrail", "postgres", "traced"),
    "langgraph": System("LangGraph", "langgraph", "postgres", durable_peer=True),
    "langgraph:delta": System(
        "LangGraph delta", "langgraph", "postgres", "delta", durable_peer=True
    ),
    "langgraph:async": System("LangGraph async", "langgraph", "postgres", "async"),
    "dbos": System("DBOS", "dbos", "postgres", durable_peer=True),
    "temporal:tuned": System("Temporal", "temporal", "temporal", durable_peer=True),
    "floor": System("Floor", "floor", None),
}
