"""Importing an app, and finding its agents and tools."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from toolrail.apps import Members
from toolrail.errors import DefinitionError
from toolrail.tools import Tool
from toolrail.v1 import catalog_pb2
from toolrail_worker.connectors.mounting import mount_all, with_mounts
from toolrail_worker.connectors.mounts import Mount
from toolrail_worker.runner.outputs import Output
from toolrail_worker.runner.sources import app_name, is_own, names_a_file


@dataclass(frozen=True)
class App:
    tools: dict[str, Tool[..., Any]]
    outputs: dict[str, Output]
    """By name, for the tools that declare one."""
    spec: catalog_pb2.App
    mounts: Sequence[Mount] = ()

    def follow(
        self, resources: Container[object], on_change: Callable[[list[catalog_pb2.Tool]], object]
    ) -> None:
        """For a runner, which runs no other tool than those of the connector that it has open."""

        def take(mount: Mount) -> None:
            self.tools.update({tool.name: tool for tool in mount.tools})
            on_change([tool.spec for tool in mount.tools])

        for mount in self.mounts:
            if mount.resource in resources:
                mount.follow(partial(take, mount))


def load_app(target: str) -> App:
    """`target` is a file's path or a module's name.

    Raises:
        DefinitionError: With one line that says what is wrong, and where.
    """
    is_file = names_a_file(target)
    if is_file and not Path(target).is_file():
        raise DefinitionError(f"There is no file {target}. Name the app's Python file or module.")
    try:
        module = _import_file(Path(target).resolve()) if is_file else _import_module(target)
    except BaseException as error:
        message = f"Cannot import {target}: {explain(error)}. Fix that, and start again."
        raise DefinitionError(message) from error

    members = Members(target, vars(module).values())
    if not (members.agents or members.tools or members.connectors):
        raise DefinitionError(f"{target} has no agents or tools. Define them at its top level.")
    return app_of(app_name(target), members)


def app_of(name: str, members: Members, stand_ins: Collection[str] = ()) -> App:
    """It briefly starts each MCP server, to list its tools.

    `stand_ins` names those of the members' tools that may take the place of a connector's.
    """
    mounts = mount_all(members)
    for mount in mounts:
        mount.tools = [members.tools[t.name] if t.name in stand_ins else t for t in mount.tools]
    tools = members.tools | {tool.name: tool for mount in mounts for tool in mount.tools}
    outputs = {each: output for each, tool in tools.items() if (output := _compile_output(tool))}
    return App(tools, outputs, with_mounts(members.spec(name), mounts, stand_ins), mounts)


def explain(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's code that it passed through."""
    places = [
        f"{each.filename}, line {each.lineno}"
        for each in traceback.extract_tb(error.__traceback__)
        if is_own(each.filename)
    ]
    what = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        what, places = f"SyntaxError: {error.msg}", [f"{error.filename}, line {error.lineno}"]
    elif isinstance(error, DefinitionError):
        what = str(error)
    where = f" ({places[-1]})" if places else ""
    return f"{' '.join(what.split()).rstrip('.')}{where}"


def _compile_output(tool: Tool[..., Any]) -> Output | None:
    try:
        return Output(tool.spec.output) if tool.spec.output else None
    except ValueError as error:
        if tool.output_is_hinted:  # like any other return hint that we cannot read
            tool.spec.output = ""
            return None
        cause = str(error).partition("\n")[0]
        raise DefinitionError(
            f"`output` of tool {tool.name!r} is not a valid JSON Schema: {cause}. "
            "Fix that, and start again."
        ) from error


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = f"app_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise DefinitionError("its name does not end in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
