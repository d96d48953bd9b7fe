"""An MCP server, mounted: what it lists as offers, and the sending of their requests."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError

from toolrail.connectors import MCP
from toolrail_worker.connectors.mcp import library
from toolrail_worker.connectors.mcp.link import Link, unavailable
from toolrail_worker.connectors.mcp.listing import Listing
from toolrail_worker.connectors.mcp.results import failure_of, result_of, unusable
from toolrail_worker.connectors.mcp.transports import Transport, statuses
from toolrail_worker.connectors.mounts import Mount, Offer
from toolrail_worker.connectors.tools import Call, Definition
from toolrail_worker.connectors.vetting import UnsupportedError, vetted
from toolrail_worker.runner.outputs import Output

T = TypeVar("T")


class Server(Mount):
    connector: MCP
    can_change = True
    most_bytes = 2 * 2**20

    def __init__(self, connector: MCP) -> None:
        super().__init__(connector)
        self._listing: Listing | None = None
        self._is_current = False
        self._on_change: Callable[[], None] = lambda: None

    @classmethod
    def listed(cls, connector: MCP) -> Self:
        """With the tools that it has now, if it starts. It is not left running."""

        async def visit() -> None:
            async with server._new_link().kept():
                pass

        server = cls(connector)
        asyncio.run(visit())
        return server

    async def open(self) -> AsyncIterator[None]:
        self._link, self._is_current = self._new_link(), False
        async with self._link.kept():
            yield

    def follow(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        if self._is_current:
            on_change()

    def _new_link(self) -> Link:
        transport = Transport(self.connector, self.secrets)
        return Link(transport, self.connector.start_timeout, self._on_listing, self.warn)

    def _on_listing(self, listing: Listing) -> None:
        if is_new := listing != self._listing:
            self._listing = listing
            self.take(self._offers(listing))
        if is_new or not self._is_current:
            self._is_current = True
            self._on_change()

    def _offers(self, listing: Listing) -> list[Offer]:
        offers: dict[str, Offer] = {}
        for tool in listing.tools:
            if tool.name in offers:
                self.note(f"lists {tool.name:.200} twice, so the second is left out")
            offers.setdefault(tool.name, Offer(tool.name, tool.name, partial(self._define, tool)))
        for reader in (
            library.RESOURCES * listing.has_resources + library.PROMPTS * listing.has_prompts
        ):
            name = reader.name
            while name in offers:
                name = f"mcp_{name}"
            offers[name] = Offer(name, name, partial(self._define_reader, reader))
        return list(offers.values())

    def _define(self, tool: types.Tool) -> Definition:
        if tool.execution and tool.execution.task_support == "required":
            raise UnsupportedError("it runs only as an MCP task")
        hints = (self.connector.trust_annotations and tool.annotations) or types.ToolAnnotations()
        output = None
        with suppress(UnsupportedError):  # its results are then not checked
            output = Output(json.dumps(vetted(tool.output_schema))) if tool.output_schema else None
        return Definition(
            tool.description or tool.title or "",
            tool.input_schema,
            partial(self._call, tool.name, output),
            is_read=bool(hints.read_only_hint),
            is_idempotent=bool(hints.idempotent_hint and not hints.read_only_hint),
        )

    def _define_reader(self, reader: library.Reader) -> Definition:
        async def run(call: Call) -> Any:
            return await self._ask(call, partial(reader.read, **call.arguments))

        schema = {"type": "object", "properties": reader.properties, "required": reader.required}
        return Definition(reader.description, schema, run, is_read=True)

    async def _call(self, name: str, output: Output | None, call: Call) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            text = self.secrets.scrub(message or "")
            call.context.progress(text, progress / total if total else None)

        result = await self._ask(
            call, lambda client: client.call_tool(name, call.arguments, progress_callback=report)
        )
        structured = None if result.is_error else result.structured_content
        if (
            output
            and structured is not None
            and (faults := output.faults_of_json(json.dumps(structured)))
        ):
            raise unusable(f"breaks the declared output: {faults}")
        return result_of(result)

    async def _ask(self, call: Call, request: Callable[[Client], Awaitable[T]]) -> T:
        """A request is sent again only if the server, not knowing our session, has ignored it."""
        for _ in range(2):
            statuses.set(seen := list[int]())
            # Half of its time, since a write that is sent at the last moment would end in doubt.
            patience = (call.context.deadline.timestamp() - time.time()) / 2
            try:
                async with self._link.session(patience) as session:
                    return await request(session.client)
            except SessionNotFoundError:
                session.forget()
            except MCPError as error:
                status = seen[-1] if seen else 0
                if not (status == 400 and await session.proves_forgotten()):
                    raise failure_of(error, status, is_repeatable=call.is_repeatable) from None
            except ValidationError:
                raise unusable("does not follow the protocol") from None
        raise unavailable("keeps forgetting its sessions")
