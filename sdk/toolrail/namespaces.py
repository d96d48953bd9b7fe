"""Giving tools a common prefix."""

import copy
from collections.abc import Iterable
from typing import Any

from toolrail.contracts import contract_of
from toolrail.errors import DefinitionError
from toolrail.options import check_name
from toolrail.tools import Tool


class Namespace(list[Tool[..., Any]]):
    """Tools that a worker serves if this is at its app's top level."""


def namespace(name: str, tools: Iterable[Tool[..., Any]]) -> Namespace:
    """The tools again, each named `name.tool`. Agents and callers can name them all as `name.*`."""
    renamed = Namespace()
    for each in tools:
        if not isinstance(each, Tool):
            raise DefinitionError(f"{each!r} in the namespace {name!r} is not a tool.")
        renamed.append(twin := copy.copy(each))
        twin.name, twin.spec = f"{name}.{each.name}", copy.deepcopy(each.spec)
        check_name("tool", twin.name)
        twin.spec.name = twin.name
        twin.spec.contract = contract_of(twin.spec, twin.parameters)
    return renamed
