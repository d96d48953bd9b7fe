"""Reading sessions, their logs and files, and the catalog."""

import json
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal, cast

from toolrail.abridged import read_into, restore_calls, restore_events, restore_runs
from toolrail.errors import RequestError
from toolrail.files import File
from toolrail.methods.connected import Connected
from toolrail.requesting import check_text
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.catalog_view_pb2 import (
    GetCatalogRequest,
    GetCatalogResponse,
    ListWaitingRunsRequest,
    ToolContract,
    WaitingRun,
)
from toolrail.v1.event_pb2 import Event
from toolrail.v1.file_pb2 import DownloadFileRequest
from toolrail.views import Call, RunStatus, Session


class Reading(Connected):
    async def get_call(self, session_id: str, number: int) -> Call:
        """One call as it stands, without fetching the session's other results."""
        call = api.CallView()
        await read_into(self._connection, session_id, "calls", {number: call})
        return Call(call)

    async def download(self, session_id: str, file_id: str) -> File:
        """One of a session's files, by the reference that the model saw."""
        check_text(session_id=session_id, file_id=file_id)
        request = DownloadFileRequest(session_id=session_id, file_id=file_id)
        parts = await self._connection.gather("DownloadFile", request)
        info = parts[0].file
        return File(b"".join(each.chunk for each in parts), info.media_type, info.name)

    async def get_session(self, session_id: str) -> Session:
        request = api.GetSessionRequest(session_id=session_id)
        response = await self._connection.call("GetSession", request)
        await restore_runs(self._connection, response.runs)
        return Session(response)

    async def get_memory(self, session_id: str, at: int | None = None) -> dict[str, Any]:
        """Working memory as it stands, or as it stood just after the event numbered `at`."""
        request = api.GetMemoryRequest(session_id=session_id, at=at)
        memory = (await self._connection.call("GetMemory", request)).memory
        return {key: json.loads(memory[key]) for key in sorted(memory)}

    async def events(self, session_id: str, *, after: int = 0) -> list[Event]:
        """The log as it stands, without waiting for more."""
        events: list[Event] = []
        request = api.ListEventsRequest(session_id=session_id, after=after)
        while (page := await self._connection.call("ListEvents", request)).events:
            await restore_events(self._connection, session_id, page)
            events += page.events
            request.after = events[-1].number
        return events

    async def list_sessions(
        self,
        *,
        agent: str | None = None,
        status: str | None = None,
        user: str | None = None,
        page_size: int = 100,
    ) -> AsyncGenerator[api.SessionSummary]:
        """Sessions, newest first, fetched a page at a time."""
        check_text(agent=agent or "", user=user or "")
        stands = RunStatus(status).proto if status else None
        request = api.ListSessionsRequest(
            agent=agent, status=stands, user=user, page_size=page_size
        )
        async for page in self._pages("ListSessions", request):
            for session in page.sessions:
                yield session

    async def get_catalog(self, *, with_findings: bool = False) -> GetCatalogResponse:
        """The published apps and their live workers, and the current tools and agents."""
        request = GetCatalogRequest(with_findings=with_findings)
        return cast(GetCatalogResponse, await self._connection.call("GetCatalog", request))

    async def list_waiting_runs(self, contracts: Mapping[str, str]) -> AsyncGenerator[WaitingRun]:
        """The waiting runs that have pinned any of the contracts, which map to tools' names."""
        tools = [ToolContract(contract=key, name=name) for key, name in contracts.items()]
        async for page in self._pages("ListWaitingRuns", ListWaitingRunsRequest(tools=tools)):
            for run in page.runs:
                yield run

    async def list_failed_calls(
        self, *, error: str | None = None, page_size: int = 100
    ) -> AsyncGenerator[Call]:
        """Calls that failed, or only those with this code, newest session first."""
        request = api.ListFailedCallsRequest(error=error, page_size=page_size)
        async for page in self._pages("ListFailedCalls", request):
            await restore_calls(self._connection, page.calls)
            for call in page.calls:
                yield Call(call)

    async def export_session(
        self, session_id: str, *, format: Literal["toolrail", "openai"] = "toolrail"
    ) -> bytes:
        """JSON Lines: the whole log with its sub-agents', or one line with an OpenAI transcript."""
        if format not in ("toolrail", "openai"):
            raise RequestError("INVALID_ARGUMENT", '`format` must be "toolrail" or "openai".')
        request = api.ExportSessionRequest(session_id=session_id, as_transcript=format == "openai")
        return await self._connection.download("ExportSession", request)
