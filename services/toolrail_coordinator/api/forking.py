"""Making a new live session from a step of another."""

import asyncio
import hashlib

from grpc import StatusCode

from toolrail.telemetry import request_traceparent
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.api.refusals import (
    RefusalError,
    check_has_model,
    check_labels,
    check_not_doomed,
    invalid,
    reused_request_id,
)
from toolrail_coordinator.api.starting import StartingService, context_names
from toolrail_coordinator.core import forks
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.store.copies import Batch, Copy
from toolrail_coordinator.store.database import Row
from toolrail_coordinator.store.ids import new_id, new_session_id
from toolrail_coordinator.store.log import stamp


class ForkingService(StartingService):
    async def fork_session(
        self, tenant: str, request: api.ForkSessionRequest
    ) -> api.ForkSessionResponse:
        check_labels(request_id=request.request_id)
        row = await self._row(tenant, request.session_id)
        check_not_doomed(row)
        check_has_model(row, "It cannot go on by itself, so send the calls in a new batch.")
        if row.parent:
            message = f"The session is a sub-agent's. Fork its parent, {row.parent}."
            raise RefusalError(StatusCode.FAILED_PRECONDITION, message)
        request_id, digest = request.request_id or new_id(), _digest(request)
        if not await self._reader.earlier_start(tenant, request_id):
            events = (await self._log(tenant, row)).events
            try:
                copy = await asyncio.to_thread(_copy, tenant, row, events, request)
            except forks.ForkError as error:
                raise invalid(str(error)) from error
            sealed = self._parts.sealer.seal(copy.session.id, request.context)
            async with self._admitted(tenant, copy.session.id, row.agent):
                batch = Batch(tenant, [copy], request_id, digest, sealed)
                await asyncio.shield(self._owner.start_copy(batch))
        earlier = await self._reader.earlier_start(tenant, request_id)
        if not earlier or earlier.digest != digest:
            raise reused_request_id()
        return api.ForkSessionResponse(session_id=earlier.session_id)


def _copy(tenant: str, row: Row, events: list[pb.Event], request: api.ForkSessionRequest) -> Copy:
    names = context_names(request.context)
    started = pb.RunStarted(
        run_id=new_id(), agent=row.agent, input=request.input, context_names=names
    )
    started.traceparent = request_traceparent.get()
    kept, added = forks.fork(row.id, events, request, started)
    for number, event in enumerate(added, len(kept) + 1):
        stamp(event).number = number
    return Copy(fold(new_session_id(tenant), kept + added), kept + added)


def _digest(request: api.ForkSessionRequest) -> bytes:
    """The context is left out, as for a start."""
    essence = api.ForkSessionRequest()
    essence.CopyFrom(request)
    essence.context = ""
    return hashlib.sha256(essence.SerializeToString(deterministic=True)).digest()[:16]
