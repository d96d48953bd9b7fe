"""The methods that steer runs, and those that workers call."""

import asyncio
import time
from collections.abc import AsyncIterator

from grpc import StatusCode

from toolrail.roles import Role
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.api.access import request_key, require
from toolrail_coordinator.api.batching import BatchingService
from toolrail_coordinator.api.reading import find_call, find_run
from toolrail_coordinator.api.refusals import (
    RefusalError,
    check_labels,
    check_not_frozen,
    invalid,
)
from toolrail_coordinator.core import children
from toolrail_coordinator.core.catalog import CatalogError
from toolrail_coordinator.core.commands import is_news
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.store.staging import NotStagedError

_MAX_TOKEN_BYTES = 64
_NOTHING_TO_REPORT = ("call_resolved", "feedback_given")


class RunningService(BatchingService):
    async def cancel_run(self, tenant: str, request: api.CancelRunRequest) -> api.CancelRunResponse:
        async with self._loaded(tenant, request.session_id) as session:
            run = find_run(session, request.run_id)
            if request.call:
                find_call(session, request.call)
            check_labels(cause=request.cause)
            cause = "" if request.call else request.cause
            cancel = pb.CancelRequested(run_id=run.id, call=request.call, cause=cause)
            await self._command(tenant, session, pb.Event(cancel_requested=cancel))
        return api.CancelRunResponse(run_id=run.id)

    async def decide_approval(
        self, tenant: str, request: api.DecideApprovalRequest
    ) -> api.DecideApprovalResponse:
        decision = request.decision
        decision.expired, decision.key_id = False, request_key.get().id
        _check_is_signed(decision.by)
        async with self._loaded(tenant, request.session_id) as session:
            _check_fits(find_call(session, decision.call), decision)
            call = await self._command_call(tenant, session, pb.Event(approval_decided=decision))
        if problem := _why_undecided(call, decision):
            raise RefusalError(StatusCode.FAILED_PRECONDITION, problem)
        return api.DecideApprovalResponse()

    async def resolve_call(
        self, tenant: str, request: api.ResolveCallRequest
    ) -> api.ResolveCallResponse:
        resolution = request.resolution
        resolution.key_id = request_key.get().id
        _check_is_signed(resolution.by)
        async with self._loaded(tenant, request.session_id) as session:
            call = await self._command_call(tenant, session, pb.Event(call_resolved=resolution))
        if not call.resolution:
            message = (
                f"Call {call.number} did not end as outcome_unknown, so it needs no resolving."
            )
            raise RefusalError(StatusCode.FAILED_PRECONDITION, message)
        if call.resolution.applied != resolution.applied:
            message = f"{call.resolution.by!r} has already resolved call {call.number} otherwise."
            raise RefusalError(StatusCode.FAILED_PRECONDITION, message)
        return api.ResolveCallResponse()

    async def publish_catalog(
        self, tenant: str, request: api.PublishCatalogRequest
    ) -> api.PublishCatalogResponse:
        check_labels(worker=request.worker, app=request.app.name, queues=" ".join(request.queues))
        if not request.worker:
            raise invalid("`worker` is empty. Give the worker's id.")
        try:
            await self._parts.catalogs.publish(tenant, request)
        except CatalogError as error:
            raise RefusalError(StatusCode.FAILED_PRECONDITION, str(error)) from error
        return api.PublishCatalogResponse(tenant=tenant)

    async def fetch_attempt(
        self, tenant: str, request: api.FetchAttemptRequest
    ) -> AsyncIterator[api.FetchAttemptResponse]:
        try:
            async for chunk in self._parts.staging.read(tenant, request.token, request.ticket):
                yield api.FetchAttemptResponse(chunk=chunk)
        except NotStagedError:
            message = "Nothing is staged under that ticket. Give the attempt back."
            raise RefusalError(StatusCode.NOT_FOUND, message) from None

    async def stage_outcome(
        self, tenant: str, requests: AsyncIterator[api.StageOutcomeRequest]
    ) -> api.StageOutcomeResponse:
        ticket = b""
        async for request in requests:
            if not 0 < len(request.token) <= _MAX_TOKEN_BYTES:
                raise invalid("`token` is not an attempt's.")
            ticket = await self._parts.staging.add(tenant, request.token, ticket, request.chunk)
        return api.StageOutcomeResponse(ticket=ticket)

    async def _command(self, tenant: str, session: Session, command: pb.Event) -> bool:
        """Have the session's owner append the command, and say whether that was worth asking."""
        if not is_news(session, command, time.time()):
            return False
        if not (place := await asyncio.shield(self._owner.post(tenant, session.id, command))):
            check_not_frozen(await self._row(tenant, session.id))
        await self._until_read(tenant, session.id, place)
        if session.parent_id and command.WhichOneof("kind") not in _NOTHING_TO_REPORT:
            await self._report_up(tenant, session)
        return True

    async def _report_up(self, tenant: str, child: Session) -> None:
        """The child reports too, but a client that next waits above it must not see the past."""
        await self._catch_up(tenant, child)
        async with self._loaded(tenant, child.parent_id) as parent:
            was_news = await self._command(tenant, parent, children.report(child))
            if parent.parent_id and not was_news:  # it has heard, but may not have passed that on
                await self._report_up(tenant, parent)

    async def _command_call(self, tenant: str, session: Session, command: pb.Event) -> Call:
        """Send a person's verdict on a call, and return the call as it then stands."""
        if await self._command(tenant, session, command):
            await self._catch_up(tenant, session)
        return find_call(session, command.approval_decided.call or command.call_resolved.call)


def _check_is_signed(by: str) -> None:
    if not by.strip():
        raise invalid("`by` is empty. Say who decided: the log records it.")


def _check_fits(call: Call, decision: pb.ApprovalDecided) -> None:
    """So that neither a yes nor an answer is ever taken for the other."""
    if not call.approval_request:
        message = f"Call {call.number} is not waiting for approval."
        raise RefusalError(StatusCode.FAILED_PRECONDITION, message)
    if not call.approval_request.is_question:
        require(Role.APPROVE, "Approving or denying a call")
        if decision.answer:
            raise invalid(f"Call {call.number} is not a question. Approve it, or deny it.")
    elif decision.approved != bool(decision.answer.strip()):
        raise invalid(f"Call {call.number} is a question. Answer it in words, or deny it.")


def _why_undecided(call: Call, decision: pb.ApprovalDecided) -> str | None:
    """A repeat of the decision that stands is no fault."""
    standing = call.approval
    if call.cancelled and not standing:
        return f"Call {call.number} was withdrawn, and no longer waits for a person."
    if not standing or standing.expired:
        return f"The request for call {call.number} has expired."
    if (standing.approved, standing.answer) != (decision.approved, decision.answer):
        return f"{standing.by!r} has already decided call {call.number} otherwise."
    return None
