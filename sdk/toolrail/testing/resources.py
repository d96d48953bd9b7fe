"""Opening the resources that a test's calls need, unless it has given their values."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractContextManager, AsyncExitStack
from functools import cached_property, partial
from typing import Any

from toolrail.resources import Resource
from toolrail.tools import Tool
from toolrail_worker.runner.needs import Needs, needs_of
from toolrail_worker.runner.resources import Resources, opening

Blocking = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Calls a function that is not async, and gives what it returns."""


class LocalResources:
    def __init__(
        self,
        tools: Collection[Tool[..., Any]],
        given: Mapping[Resource[Any], Any],
        blocking: Blocking,
    ) -> None:
        self._tools, self._opened, self._blocking = tools, dict(given), blocking
        self._stack, self._opening = AsyncExitStack(), asyncio.Lock()

    async def of(self, tool: Tool[..., Any]) -> Resources:
        async with self._opening:
            for resource in self._needs[tool.name]:
                if resource not in self._opened:
                    self._opened[resource] = await self._open(resource)
        return self._opened

    async def close(self) -> None:
        await self._stack.aclose()

    @cached_property
    def _needs(self) -> dict[str, Needs]:
        return needs_of(self._tools)

    async def _open(self, resource: Resource[Any]) -> Any:
        held = opening(resource)
        if not isinstance(held, AbstractContextManager):
            return await self._stack.enter_async_context(held)
        value = await self._blocking(held.__enter__)
        self._stack.push_async_callback(self._blocking, partial(held.__exit__, None, None, None))
        return value
