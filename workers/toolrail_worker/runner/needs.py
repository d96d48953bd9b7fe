"""Which resources each tool needs: those that it declares, or else those that its code can reach.

`ctx.resource(x)` takes the object `x`, so a tool can use only what some chain of references leads
it to. We follow every such chain through the app's own code and data, and err towards too many.
A chain through a library is not seen, so a runner also opens a resource when it is asked for.
"""

import ast
import dis
import gc
import importlib.util
import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, get_type_hints

from toolrail.agents import Agent
from toolrail.resources import Resource, defined
from toolrail.tools import Tool
from toolrail.v1.catalog_pb2 import EFFECT_READ
from toolrail_worker.connectors.tools import ConnectedTool
from toolrail_worker.runner.resources import is_async
from toolrail_worker.runner.sources import is_own

Needs = tuple[Resource[Any], ...]
"""In the order in which they are opened."""

_ANYTHING = object()
"""Where code leads that we cannot follow."""
_MOST_MEMBERS = 10_000
"""A larger collection is a table of data, and its first rows stand for the rest."""
_DYNAMIC = frozenset({"__import__", "eval", "exec", "import_module"})


def needs_of(tools: Collection[Tool[..., Any]]) -> dict[str, Needs]:
    """By the tool's name. Give all of an app's tools: what none of them declares may be for all."""
    connected = {t.name: tuple(t.resources or ()) for t in tools if isinstance(t, ConnectedTool)}
    tools = [tool for tool in tools if tool.name not in connected]
    graph = _Graph(list(filter(_may_ask, tools)) if defined else [])
    users = {resource: graph.reaching(resource) for resource in defined}
    declared = {resource for tool in tools for resource in tool.resources or ()}
    for tool in tools:
        for resource in tool.resources or ():
            users[resource].add(id(tool))
    everyone, unbounded = set(map(id, tools)), graph.reaching(_ANYTHING)
    for resource, ids in users.items():
        is_for_all = resource not in declared and _is_for_its_effects(resource)
        ids |= everyone if is_for_all else unbounded
    return {t.name: tuple(e for e in defined if id(t) in users[e]) for t in tools} | connected


def needs_in_a_worker(tools: Collection[Tool[..., Any]]) -> dict[str, Needs]:
    """With what would be too late if it were opened when asked for, or would never be asked for."""
    needs = needs_of(tools)
    unreached = set(defined).difference(*needs.values())
    for_all = {each for each in unreached if _changes_something(each)}
    for tool in (each for each in tools if not isinstance(each, ConnectedTool)):
        wanted = {*needs[tool.name], *for_all}
        if _may_ask(tool) and _cannot_start_again(tool):
            wanted.update(filter(is_async, defined))
        needs[tool.name] = tuple(each for each in defined if each in wanted)
    return needs


def is_repeatable(tool: Tool[..., Any]) -> bool:
    return tool.spec.effect == EFFECT_READ or tool.spec.idempotent


def _may_ask(tool: Tool[..., Any]) -> bool:
    """Whether it can call `ctx.resource`, and has not said for what."""
    return tool.resources is None and bool(tool.context_parameter or tool.check or tool.hook)


def _cannot_start_again(tool: Tool[..., Any]) -> bool:
    """As an async tool must, once it has missed an async resource."""
    functions = tool.function, inspect.unwrap(tool.function)
    is_awaited = any(map(inspect.iscoroutinefunction, functions))
    return is_awaited and bool(tool.context_parameter) and not is_repeatable(tool)


class _Graph:
    """What refers to what, by id. It is gone through once, however many tools share its parts."""

    def __init__(self, tools: list[Tool[..., Any]]) -> None:
        functions = [each.function for each in tools] + [each.function for each in defined]
        self._packages = {_package(getattr(each, "__module__", "")) for each in functions}
        self._referrers: defaultdict[int, list[int]] = defaultdict(list)
        self._seen: dict[int, object] = {id(tool): tool for tool in tools}
        unvisited: list[object] = list(tools)
        while unvisited:
            holder = unvisited.pop()
            for held in self._referents(holder):
                if held is _ANYTHING or gc.is_tracked(held):
                    self._referrers[id(held)].append(id(holder))
                    if id(held) not in self._seen:
                        self._seen[id(held)] = held
                        unvisited.append(held)

    def reaching(self, target: object) -> set[int]:
        found, unvisited = set[int](), [id(target)]
        while unvisited:
            new = set(self._referrers.get(unvisited.pop(), ())) - found
            found |= new
            unvisited += new
        return found

    def _referents(self, holder: Any) -> Iterable[object]:
        kind = type(holder)  # not `isinstance`, which would wake a lazy proxy
        if issubclass(kind, Tool) and holder.resources is not None:
            return list(holder.resources)
        if kind is FunctionType:
            return self._named_by(holder)
        if issubclass(kind, ModuleType):
            return list(vars(holder).values()) if self._is_own(holder) else ()
        if issubclass(kind, type):
            is_ours = self._is_own(sys.modules.get(str(vars(holder).get("__module__"))))
            return [*vars(holder).values(), *holder.__bases__] if is_ours else ()
        if issubclass(kind, Agent | FrameType):
            return ()
        return islice(filter(gc.is_tracked, gc.get_referents(holder)), _MOST_MEMBERS)

    def _named_by(self, function: FunctionType) -> Iterator[object]:
        """A library's function matters only for what it wraps."""
        yield from (function.__closure__, function.__defaults__, function.__kwdefaults__)
        yield vars(function)
        if self._is_own(sys.modules.get(function.__globals__.get("__name__", ""))):
            yield from self._loaded_by(function.__code__, function.__globals__)
            with suppress(Exception):  # an argument's methods may be given the context
                yield from get_type_hints(function).values()

    def _loaded_by(self, code: CodeType, globals_: dict[str, Any]) -> Iterator[object]:
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        if not _DYNAMIC.isdisjoint(code.co_names):
            yield _ANYTHING
        for place, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                value = globals_ if step.argval == "globals" else globals_.get(step.argval)
                yield _within_modules(value, steps[place + 1 :])
            elif step.opname == "IMPORT_NAME":
                is_relative = steps[place - 2].argval
                if is_relative or not self._is_library(_package(step.argval)):
                    yield _ANYTHING
            elif isinstance(step.argval, CodeType):
                yield from self._loaded_by(step.argval, globals_)

    def _is_own(self, module: ModuleType | None) -> bool:
        """An app may itself be installed, so the packages of its tools and resources count."""
        names = vars(module) if module else {}
        is_ours = _package(names.get("__name__")) in self._packages
        return is_ours or is_own(names.get("__file__") or "<none>")

    def _is_library(self, package: str) -> bool:
        if package in self._packages or package in sys.modules:
            return not self._is_own(sys.modules.get(package))
        spec = importlib.util.find_spec(package)
        return bool(spec and spec.origin and not (spec.has_location and is_own(spec.origin)))


def _within_modules(value: object, following: list[dis.Instruction]) -> object:
    """`a.b.c` leads to that one member, and not to all that the modules `a` and `b` hold."""
    for step in takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), following):
        if not (issubclass(type(value), ModuleType) and step.argval in vars(value)):
            break
        value = vars(value)[step.argval]
    return value


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_for_its_effects(resource: Resource[Any]) -> bool:
    """Whether it gives no value or sets a global, so that tools may rely on it without asking."""
    nodes = _syntax_of(resource)
    has_value = any(isinstance(each, ast.Return | ast.Yield) and each.value for each in nodes)
    sets_one = any(isinstance(each, ast.Global | ast.Nonlocal) for each in nodes)
    return bool(nodes) and (sets_one or not has_value)


def _changes_something(resource: Resource[Any]) -> bool:
    """Other than its own variables. If its source is gone, it may."""
    nodes = _syntax_of(resource)
    own = {e.id for e in nodes if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)}
    return not (nodes and own.issuperset(filter(None, map(_changed_by, nodes))))


def _syntax_of(resource: Resource[Any]) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(resource.function)))))
    except (OSError, SyntaxError, TypeError):
        return []


def _changed_by(node: ast.AST) -> str | None:
    """The name `a`, for `a.b = x`, `a[b] = x`, or a call `a.b(x)` whose value is dropped."""
    is_part = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    if not (is_part or (isinstance(node, ast.Expr) and not isinstance(node.value, ast.Yield))):
        return None
    while not isinstance(node, ast.Name):
        if (inner := next(ast.iter_child_nodes(node), None)) is None:
            return None
        node = inner
    return node.id
