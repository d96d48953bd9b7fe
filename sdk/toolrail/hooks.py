"""A tool's `on_cancel` hook, and how a call's checkpoint reaches it."""

import inspect
from collections.abc import Callable
from typing import Any

from toolrail.context import Context
from toolrail.errors import DefinitionError
from toolrail.signatures import context_parameter


class BoundHook:
    """It gets the last checkpoint, and the context if it has a parameter for that."""

    def __init__(self, owner: str, hook: Callable[..., Any]) -> None:
        if (
            not callable(hook)
            or inspect.isgeneratorfunction(hook)
            or inspect.isasyncgenfunction(hook)
        ):
            raise DefinitionError(f"`on_cancel` of {owner} is {hook!r}. Use a function.")
        self._hook = hook
        self._signature = inspect.signature(hook)
        parameters = self._signature.parameters
        # A lambda has no hints.
        self._context = context_parameter(hook) or ("ctx" if "ctx" in parameters else None)
        others = [each for each in parameters.values() if each.name != self._context]
        named = [
            each for each in others if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        if not named or any(each.default is each.empty for each in named[1:]):
            raise DefinitionError(
                f"`on_cancel` of {owner} must take the checkpoint, and may take a `Context`. "
                "Give it no other parameters."
            )
        self._checkpoint = named[0].name

    def __call__(self, context: Context) -> Any:
        given = self._signature.bind_partial()
        given.arguments[self._checkpoint] = context.last_checkpoint
        if self._context:
            given.arguments[self._context] = context
        return self._hook(*given.args, **given.kwargs)
