"""Serving callers that have a loop of their own: listing tools, and running batches of calls."""

import asyncio
import hashlib
import json
from dataclasses import replace
from decimal import Decimal

from grpc import StatusCode

from toolrail import forms
from toolrail.payloads import to_json
from toolrail.telemetry import request_traceparent
from toolrail.v1 import batch_pb2 as batches
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail.views import RunStatus
from toolrail_coordinator.api.accepting import tell_accepted
from toolrail_coordinator.api.access import speaker
from toolrail_coordinator.api.refusals import (
    RefusalError,
    check_labels,
    check_not_doomed,
    check_not_frozen,
    check_user,
    checked_session_id,
    invalid,
    reused_request_id,
)
from toolrail_coordinator.api.starting import context_names
from toolrail_coordinator.api.trying import TryingService
from toolrail_coordinator.core.catalog import CatalogError
from toolrail_coordinator.core.decoding.values import write
from toolrail_coordinator.core.pinning import description
from toolrail_coordinator.core.scopes import MAX_BATCH_CALLS, Offer
from toolrail_coordinator.store.database import Row
from toolrail_coordinator.store.ids import new_id, new_session_id
from toolrail_coordinator.store.leases import Start
from toolrail_coordinator.store.log import stamp
from toolrail_coordinator.store.quotas import QuotaError

_UNDER_WAY = (RunStatus.RUNNING, RunStatus.WAITING)


class BatchingService(TryingService):
    async def list_tools(
        self, tenant: str, request: batches.ListToolsRequest
    ) -> batches.ListToolsResponse:
        _check_is_given(request.scope)
        if request.form not in batches.Form.values():
            raise invalid(f"{request.form} is not a value of `form`.")
        await self._parts.catalogs.refresh()
        offer, response = self._offer(tenant, request.scope), batches.ListToolsResponse()
        for name, real in offer.real_names.items():
            response.tools[name].CopyFrom(offer.tools[real])
            response.tools[name].description = description(offer.tools[real])
        if not request.form:
            return response
        listed = [forms.definition(request.form, n, response.tools[n]) for n in offer.real_names]
        return batches.ListToolsResponse(definitions=to_json(listed))

    async def execute_calls(
        self, tenant: str, request: api.ExecuteCallsRequest
    ) -> api.ExecuteCallsResponse:
        calls = _read(request)
        start = await self._prepare_batch(tenant, request, calls)
        try:
            await self._check_scope(tenant, start.event.run_started.batch)
            earlier = await self._start_in_turn(start, request)
        except (RefusalError, QuotaError):
            # Whatever stands in the way now, a repeat gets its first results.
            if not (earlier := await self._reader.earlier_start(tenant, start.request_id)):
                raise
        if earlier and earlier.digest != start.digest:
            raise reused_request_id()

        run = api.RunView(
            session_id=earlier.session_id if earlier else start.session_id,
            id=earlier.run_id if earlier else start.event.run_started.run_id,
            status=pb.RUN_STATUS_RUNNING,
        )
        response = api.ExecuteCallsResponse(run=run, form=calls.form, repeated=bool(earlier))
        if request.until != batches.UNTIL_COMMITTED:
            await tell_accepted(response)
            waiting = api.GetRunRequest(
                session_id=run.session_id,
                run_id=run.id,
                wait=True,
                wait_for_people=request.until == batches.UNTIL_ENDED,
            )
            run = (await self.get_run(tenant, waiting)).run
            response.run.CopyFrom(run)
        if RunStatus.of(run.status) not in _UNDER_WAY and not request.without_results:
            response.results = to_json([forms.result(calls.form, each) for each in run.calls])
        return response

    async def _prepare_batch(
        self, tenant: str, request: api.ExecuteCallsRequest, calls: forms.Calls
    ) -> Start:
        started = pb.RunStarted(
            run_id=new_id(),
            agent=forms.BATCH_AGENT,
            user=request.user,
            context_names=context_names(request.context),
            traceparent=request_traceparent.get(),
            batch=batches.Batch(scope=request.scope, calls=calls.sent),
        )
        session_id = fresh = new_session_id(tenant)
        if request.session_id:
            session_id = checked_session_id(request.session_id)
        elif request.conversation:
            name = f"conversation {_digest(*speaker(request.user), request.conversation).hex()}"
            session_id = await self._leases.reserve(tenant, name, fresh, started.run_id)
        batch = started.batch.SerializeToString(deterministic=True).hex()
        return Start(
            tenant=tenant,
            session_id=session_id,
            is_new=session_id == fresh,
            event=stamp(pb.Event(number=int(session_id == fresh), run_started=started)),
            request_id=request.request_id or started.run_id,
            digest=_digest(request.user, request.session_id, request.conversation, batch),
            sealed_context=self._parts.sealer.seal(session_id, request.context),
        )

    async def _check_scope(self, tenant: str, batch: batches.Batch) -> None:
        """What seems unknown may just have been published through another coordinator."""
        try:
            offer = self._parts.catalogs.of(tenant).offer(batch.scope)
        except CatalogError:
            offer = None
        if not (offer and all(offer.find(each.name) for each in batch.calls)):
            await self._parts.catalogs.refresh()
            self._offer(tenant, batch.scope)

    def _offer(self, tenant: str, scope: batches.Scope) -> Offer:
        try:
            return self._parts.catalogs.of(tenant).offer(scope)
        except CatalogError as error:
            raise RefusalError(StatusCode.NOT_FOUND, str(error)) from error

    async def _start_in_turn(self, start: Start, request: api.ExecuteCallsRequest) -> Row | None:
        """A session takes one batch at a time. Gives the earlier start, if this is a repeat."""
        while True:
            async with self._place(start.tenant, start.session_id):
                if await asyncio.shield(self._owner.start(start, request.context)):
                    return None
            if earlier := await self._reader.earlier_start(start.tenant, start.request_id):
                return earlier
            is_new = not await self._until_free(start, request)
            event = stamp(pb.Event(number=int(is_new), run_started=start.event.run_started))
            start = replace(start, is_new=is_new, event=event)

    async def _until_free(self, start: Start, request: api.ExecuteCallsRequest) -> bool:
        """False if the conversation's session has yet to be made."""
        if request.conversation and not await self._reader.session(start.tenant, start.session_id):
            return False
        with self._signals.listen(start.session_id) as changed:
            while True:
                changed.clear()
                row = await self._row(start.tenant, start.session_id)
                _check_takes_batch(row, request)
                if row.status not in _UNDER_WAY:
                    return True
                await changed.wait()


def _read(request: api.ExecuteCallsRequest) -> forms.Calls:
    check_labels(user=request.user, request_id=request.request_id)
    _check_is_given(request.scope)
    if request.session_id and request.conversation:
        raise invalid("Give `session_id` or `conversation`, not both.")
    if request.until not in batches.Until.values():
        raise invalid(f"{request.until} is not a value of `until`.")
    try:  # leniently, since a fault in one call's arguments is that call's alone
        calls = forms.read_calls(json.loads(request.calls, parse_float=Decimal), write)
    except forms.FormError as error:
        raise invalid(str(error)) from error
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise invalid(f"`calls` is not valid JSON: {str(error)[:200]}.") from error
    if len(calls.sent) > MAX_BATCH_CALLS:
        raise invalid(f"A batch takes at most {MAX_BATCH_CALLS:,} calls. Split it.")
    return calls


def _check_is_given(scope: batches.Scope) -> None:
    if not (scope.agent or scope.tools):
        raise invalid('Say which tools may be called: `agent`, or `tools` such as ["*"].')


def _check_takes_batch(row: Row, request: api.ExecuteCallsRequest) -> None:
    check_user(row, request.user)
    check_not_frozen(row)
    check_not_doomed(row)
    if row.agent != forms.BATCH_AGENT or row.parent:
        raise invalid(f"The session is agent {row.agent!r}'s. Batches need a session of their own.")
    if row.status == RunStatus.WAITING and request.until != batches.UNTIL_ENDED:
        raise RefusalError(
            StatusCode.FAILED_PRECONDITION,
            f"The last batch of session {row.id} waits for a person, so this one did not run. "
            "Approve, deny or cancel that one first.",
        )


def _digest(*parts: str) -> bytes:
    """The context is never among them: a caller's token may have been renewed."""
    return hashlib.sha256(to_json(parts).encode()).digest()[:16]
