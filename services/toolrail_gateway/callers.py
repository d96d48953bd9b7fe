"""Asking the coordinator on someone's behalf, with their key."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import Any, Unpack, cast

from toolrail import batches
from toolrail.client import AsyncClient
from toolrail.connection import Channels, Connection
from toolrail.errors import RequestError
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.batch_pb2 import UNTIL_COMMITTED, ListToolsRequest, ListToolsResponse
from toolrail.v1.catalog_pb2 import Tool
from toolrail.v1.turn_pb2 import StartTurnRequest, StartTurnResponse

_PATIENCE_SECONDS = 5
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ABORTED": 409,
    "ALREADY_EXISTS": 409,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}


def http_status(error: RequestError) -> int:
    return _STATUSES.get(error.status, 502)


class Caller(AsyncClient):
    """A client for one HTTP request. The channels are the gateway's, so it is never closed."""

    def __init__(self, channels: Channels, key: str) -> None:
        # Given no key, the SDK would take the one in our environment.
        if not (key.strip() and key.isascii() and key.isprintable()):
            raise RequestError("UNAUTHENTICATED", "That is not an API key.")
        self._connection = Connection(channels, key, _PATIENCE_SECONDS, is_relay=True)

    async def page_of_sessions(self, **fields: Any) -> api.ListSessionsResponse:
        request = api.ListSessionsRequest(**fields)
        return cast(api.ListSessionsResponse, await self._connection.call("ListSessions", request))

    async def get_excerpt(self, session_id: str, through: int = 0) -> api.GetExcerptResponse:
        request = api.GetExcerptRequest(session_id=session_id, through=through)
        return cast(api.GetExcerptResponse, await self._connection.call("GetExcerpt", request))

    async def get_summary(self, session_id: str) -> api.SessionSummary:
        return (await self.get_excerpt(session_id, through=1)).session

    async def sessions_waiting(self, agent: str, most: int) -> list[api.WatchApprovalsResponse]:
        """The oldest sessions with calls that wait for a person, each with those calls."""
        request, found = api.WatchApprovalsRequest(agent=agent), {}
        async with aclosing(self._connection.stream("WatchApprovals", lambda: request)) as stream:
            async for response in stream:
                found[response.session.id] = response
                if len(found) == most:
                    break
        return list(found.values())

    async def get_memory_texts(self, session_id: str, at: int | None) -> api.GetMemoryResponse:
        request = api.GetMemoryRequest(session_id=session_id, at=at)
        return cast(api.GetMemoryResponse, await self._connection.call("GetMemory", request))

    async def get_request_bytes(self, session_id: str, step: int) -> bytes:
        request = api.GetRequestRequest(session_id=session_id, step=step)
        return await self._connection.download("GetRequest", request)

    async def tools_by_name(self, agent: str, tools: Sequence[str] | None) -> Mapping[str, Tool]:
        request = ListToolsRequest(scope=batches.scope(agent, tools))
        return cast(ListToolsResponse, await self._connection.call("ListTools", request)).tools

    async def start_batch(
        self, calls: object, **options: Unpack[batches.ExecuteOptions]
    ) -> batches.Batch:
        request = batches.execute_request(calls, **options)
        request.until = UNTIL_COMMITTED
        return await self._execute(request)

    async def cancel_call(self, batch: batches.Batch, number: int) -> None:
        request = api.CancelRunRequest(session_id=batch.session_id, run_id=batch.id, call=number)
        await self._connection.call("CancelRun", request)

    async def start_turn(self, request: StartTurnRequest) -> StartTurnResponse:
        return cast(StartTurnResponse, await self._connection.call("StartTurn", request))

    async def withdraw(self, session_id: str, run_id: str, cause: str) -> None:
        """Cancel a run, but let a write that has begun finish."""
        request = api.CancelRunRequest(session_id=session_id, run_id=run_id, cause=cause)
        await self._connection.call("CancelRun", request)
