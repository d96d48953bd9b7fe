"""Comparing an app with the catalog, as that would be once the app's old workers had gone."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from google.protobuf.json_format import MessageToDict

from toolrail.v1.catalog_pb2 import Agent, App, Tool
from toolrail.v1.catalog_view_pb2 import GetCatalogResponse
from toolrail.views import label
from toolrail_cli.diffing.schemas import differences
from toolrail_coordinator.core.catalog import Catalog, CatalogError, Version

_TERMS = ("idempotent", "keys", "approval", "has_check")
"""With the name, the effect and the parameters, these make the contract."""
_LONGEST_VALUE = 40


@dataclass(frozen=True)
class Change:
    kind: Literal["tool", "agent"]
    name: str
    change: Literal["added", "removed", "changed", "kept"]
    """A tool that is "changed" has a new contract. One that is "kept" differs in other ways."""
    details: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Loss:
    """What an agent names, and nothing would provide."""

    agent: str
    app: str
    tools: list[str]
    can_start: bool


@dataclass(frozen=True)
class Diff:
    app: str
    changes: list[Change]
    losses: list[Loss]
    refusal: str | None
    """Why its workers would not be let in."""
    lost_contracts: dict[str, str]
    """The tools' names, by contract."""

    @property
    def is_breaking(self) -> bool:
        breaks = any(each.change in ("removed", "changed") for each in self.changes)
        return bool(breaks or self.losses or self.refusal or self.lost_contracts)


def diff(published: GetCatalogResponse, app: App) -> Diff:
    versions = [Version(e.app, {w.id: w.queues for w in e.workers}) for e in published.versions]
    app.name = Catalog(versions).name_of_earlier(app) or app.name
    own = [each for each in versions if each.app.name == app.name]
    others = [each for each in versions if each.app.name != app.name]
    before, after = Catalog(own), Catalog([*others, Version(app, {"new": []})])
    try:
        Catalog(others).check_names_are_free(app)
        refusal = None
    except CatalogError as error:
        refusal = str(error)
    kept = {tool.contract for tool in app.tools}
    return Diff(
        app=app.name,
        changes=[
            *_changes("tool", [tool for tool, _ in before.tools()], app.tools),
            *_changes("agent", [agent for agent, _ in before.agents()], app.agents),
        ],
        losses=list(_losses(Catalog(versions), after, app.name)),
        refusal=refusal,
        lost_contracts={
            t.contract: t.name for e in own for t in e.app.tools if t.contract not in kept
        },
    )


def _changes(
    kind: Literal["tool", "agent"], old: Collection[Any], new: Collection[Any]
) -> Iterator[Change]:
    olds, news = ({each.name: each for each in members} for members in (old, new))
    for name in sorted(olds | news):
        before, after = olds.get(name), news.get(name)
        if before is None or after is None:
            yield Change(kind, name, "added" if before is None else "removed")
        elif kind == "tool" and before.contract != after.contract:
            yield Change(kind, name, "changed", list(_terms(before, after)))
        elif before != after:
            yield Change(kind, name, "kept", list(_fields(before, after)))


def _terms(old: Tool, new: Tool) -> Iterator[str]:
    yield from differences(json.loads(old.parameters), json.loads(new.parameters))
    if old.effect != new.effect:
        yield f"effect: {label(old, 'effect')} -> {label(new, 'effect')}"
    yield from _fields(old, new, _TERMS)


def _fields(old: Tool | Agent, new: Tool | Agent, only: Collection[str] = ()) -> Iterator[str]:
    before, after = (
        MessageToDict(
            each, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        for each in (old, new)
    )
    for name in only or {**before, **after}:
        values = [json.dumps(each.get(name), ensure_ascii=False) for each in (before, after)]
        if values[0] == values[1]:
            continue
        if name == "parameters":
            yield "the parameters' descriptions or order differ"
        elif only or max(map(len, values)) <= _LONGEST_VALUE:
            yield f"{name}: {values[0]} -> {values[1]}"
        else:
            yield f"{name}: edited"


def _losses(before: Catalog, after: Catalog, app: str) -> Iterator[Loss]:
    """Of the app's own agents, only what stops one from starting is news."""
    for agent, version in after.agents():
        is_own = version.app.name == app
        missing = {entry for entry in agent.tools if not after.named(entry)}
        lost = {
            name for entry in agent.tools for name in _names(before, entry) - _names(after, entry)
        }
        if tools := sorted(missing if is_own else lost):
            yield Loss(agent.name, version.app.name, tools, can_start=not missing)


def _names(catalog: Catalog, entry: str) -> set[str]:
    return {tool.name for tool in catalog.named(entry)}
