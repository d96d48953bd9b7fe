"""Reaching an MCP server over stdio or HTTP, with the official SDK."""

import asyncio
import logging
import os
import re
import signal
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolrail.connectors import MCP
from toolrail.files import MAX_TOTAL_BYTES
from toolrail_worker.connectors.credentials import Secrets
from toolrail_worker.connectors.vetting import one_line
from toolrail_worker.runner import kernel

statuses: ContextVar[list[int]] = ContextVar("statuses")
"""The HTTP statuses that answer a task's requests. The SDK's errors do not say."""

_CONNECT_SECONDS = 10
_LONGEST_LINE = 2**16
_FLAG = re.compile(r"--?[\w-]+")
_SDK_LOGGERS = (
    "client",
    "httpx2",
    "mcp.client.sse",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
)

logger = logging.getLogger(__name__)


class Transport:
    def __init__(self, connector: MCP, secrets: Secrets) -> None:
        self._connector, self._secrets = connector, secrets
        self.last_words = ""
        """The last line that the program wrote to its stderr."""

    @asynccontextmanager
    async def streams(self, on_end: Callable[[], None]) -> AsyncIterator[Any]:
        """What the SDK's client takes. It does not say when the server has gone, so we relay."""
        async with AsyncExitStack() as stack:
            stack.enter_context(self._scrubbing_logs())
            opening = self._stdio if self._connector.command else self._http
            incoming, outgoing = await opening(stack)
            inlet, relayed = anyio.create_memory_object_stream[Any]()

            async def relay() -> None:
                with inlet, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        await inlet.send(message)
                on_end()

            tasks = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(tasks.cancel_scope.cancel)
            tasks.start_soon(relay)
            yield stack.enter_context(relayed), outgoing

    async def _stdio(self, stack: AsyncExitStack) -> Any:
        connector, expand = self._connector, self._secrets.expand
        words = ["", *(os.fspath(each) for each in connector.command or ())]
        program, *arguments = (
            expand(word, before if _FLAG.fullmatch(before) else "")
            for before, word in pairwise(words)
        )
        parameters = StdioServerParameters(
            command=program,
            args=arguments,
            env={name: expand(value, name) for name, value in connector.env.items()},
            cwd=expand(os.fspath(connector.cwd)) if connector.cwd else None,
        )
        stderr = stack.enter_context(self._stderr())
        afterwards = stack.enter_context(ExitStack())
        streams = await stack.enter_async_context(stdio_client(parameters, stderr))
        if leader := _child_writing_to(stderr):
            afterwards.callback(_kill_group, leader)
        return streams

    async def _http(self, stack: AsyncExitStack) -> Any:
        connector, expand = self._connector, self._secrets.expand
        url = expand(str(connector.url)).strip()
        headers = {name: expand(value, name).strip() for name, value in connector.headers.items()}

        def client(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return httpx2.AsyncClient(
                headers=headers,
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
                event_hooks={"response": [_note_status]},
            )

        if connector.transport == "sse":
            streams = sse_client(
                url, httpx_client_factory=client, max_sse_event_size=MAX_TOTAL_BYTES
            )
        else:
            streams = streamable_http_client(
                url,
                http_client=await stack.enter_async_context(client()),
                max_sse_event_size=MAX_TOTAL_BYTES,
                keep_open_on_network_error=True,
            )
        return await stack.enter_async_context(streams)

    @contextmanager
    def _stderr(self) -> Iterator[TextIO]:
        loop, (ours, theirs), unfinished = asyncio.get_running_loop(), os.pipe(), b""

        def read() -> None:
            nonlocal unfinished
            with suppress(BlockingIOError):
                *lines, unfinished = (unfinished + os.read(ours, _LONGEST_LINE)).split(b"\n")
                unfinished = unfinished[:_LONGEST_LINE]
                for line in filter(bytes.strip, lines):
                    text = self._secrets.scrub(line.decode(errors="replace"))
                    self.last_words = one_line(text, 1000)
                    logger.info("The %s says: %s", self._connector.label, self.last_words)

        self.last_words = ""
        os.set_blocking(ours, False)
        loop.add_reader(ours, read)
        with os.fdopen(ours, "rb"), os.fdopen(theirs, "w") as file:
            try:
                yield file
            finally:
                loop.remove_reader(ours)
                read()

    @contextmanager
    def _scrubbing_logs(self) -> Iterator[None]:
        """The SDK's logs quote URLs, and whatever it could not parse."""

        def scrub(record: logging.LogRecord) -> bool:
            record.msg, record.args = self._secrets.scrub(record.getMessage()), None
            record.exc_info = None
            return True

        with ExitStack() as stack:
            for each in map(logging.getLogger, _SDK_LOGGERS):
                each.addFilter(scrub)
                stack.callback(each.removeFilter, scrub)
            yield


def _child_writing_to(pipe: TextIO) -> int | None:
    """The SDK does not give the program's id, and other servers may be starting beside it."""
    for pid in kernel.children():
        with suppress(OSError):
            if os.path.samestat(Path(f"/proc/{pid}/fd/2").stat(), os.fstat(pipe.fileno())):
                return pid
    return None


def _kill_group(leader: int) -> None:
    """The SDK does so only if the program will not exit, which would leave its helpers running."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        statuses.get([]).append(response.status_code)
