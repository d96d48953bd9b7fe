"""A tool's `check`: what it may return, and how a call's arguments reach it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail.context import Context
from toolrail.errors import DefinitionError
from toolrail.options import check_positive
from toolrail.signatures import context_parameter


@dataclass(frozen=True)
class Approval:
    """What a tool's `check` returns to make the call wait for a person.

    Args:
        summary: What the person is shown, beside the arguments.
        expires: Seconds until the request lapses. The default is the tool's `approval_expires`.
    """

    summary: str
    expires: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.summary, str) and self.summary.strip()):
            raise DefinitionError("An Approval needs a summary. Say what the call would do.")
        check_positive("an Approval", expires=self.expires)


Check = Callable[..., Approval | Awaitable[Approval | None] | None]


class BoundCheck:
    """It gets the parameters that it names, with the values that the tool's function would get."""

    def __init__(
        self,
        owner: str,
        check: Callable[..., Any],
        function: Callable[..., Any],
        parameters: dict[str, Any],
    ) -> None:
        if not callable(check) or inspect.isgeneratorfunction(check):
            raise DefinitionError(f"`check` of {owner} is {check!r}. Use a function.")
        self._check = check
        own = inspect.signature(function).parameters
        wanted = inspect.signature(check).parameters
        tools_context = context_parameter(function) or "ctx"
        self._context = context_parameter(check)
        if not self._context and tools_context in wanted.keys() - parameters.get("properties", {}):
            self._context = tools_context  # a lambda has no hints
        self._takes_all = any(each.kind == each.VAR_KEYWORD for each in wanted.values())
        self._names = set(wanted)
        shown = parameters.get("properties", {})
        self._defaults = _defaults(own, shown)
        given = {*own, self._context}
        if any(each.kind == each.VAR_KEYWORD for each in own.values()):
            given.update(shown)
        for name, each in wanted.items():
            is_needed = each.default is each.empty and each.kind != each.VAR_KEYWORD
            if is_needed and name in shown:
                self._defaults.setdefault(name, None)
            # A parameter's alias would never be filled, and the check would pass on its default.
            is_wrong = name not in given or each.kind == each.POSITIONAL_ONLY
            if is_wrong and (is_needed or name in shown):
                raise DefinitionError(
                    f"The check of {owner} takes {name!r}, which the tool cannot give it by name. "
                    "Name only the function's parameters, and hint the context as `Context`."
                )

    def __call__(self, context: Context, arguments: dict[str, Any]) -> Any:
        keywords = {
            name: value
            for name, value in (self._defaults | arguments).items()
            if self._takes_all or name in self._names
        }
        return self._check(**keywords | ({self._context: context} if self._context else {}))


def _defaults(own: Mapping[str, inspect.Parameter], shown: dict[str, Any]) -> dict[str, Any]:
    """What stands for an argument that the model leaves out: the function's, else the schema's."""
    stated = {n: e["default"] for n, e in shown.items() if isinstance(e, dict) and "default" in e}
    return stated | {n: each.default for n, each in own.items() if each.default is not each.empty}
