"""Taking input: it starts a run, or joins the one under way."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from grpc import StatusCode

from toolrail.payloads import storable
from toolrail.requesting import run_started
from toolrail.telemetry import request_traceparent
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.api.accepting import tell_accepted
from toolrail_coordinator.api.refusals import (
    RefusalError,
    check_has_model,
    check_labels,
    check_not_doomed,
    check_not_frozen,
    check_user,
    checked_session_id,
    invalid,
)
from toolrail_coordinator.api.seeding import check_seed
from toolrail_coordinator.api.watching import WatchingService
from toolrail_coordinator.core.catalog import CatalogError
from toolrail_coordinator.core.toolbox import Toolbox, matching
from toolrail_coordinator.core.turns import find
from toolrail_coordinator.owner import Owner
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.store.ids import new_id, new_session_id
from toolrail_coordinator.store.leases import Leases, Start
from toolrail_coordinator.store.log import stamp
from toolrail_coordinator.store.quotas import QuotaError

MAX_CONTEXT_BYTES = 2**20
MAX_CONTEXT_DEPTH = 200
"""So that a worker can always read a context to scrub it, however deep its own stack is."""
MAX_INSTRUCTIONS_BYTES = 2**16


class StartingService(WatchingService):
    def __init__(self, parts: Parts, owner: Owner, leases: Leases) -> None:
        super().__init__(parts, owner)
        self._parts = parts
        self._leases = leases

    async def start_run(self, tenant: str, request: api.StartRunRequest) -> api.StartRunResponse:
        response = await self._take_input(tenant, request)
        if request.wait:
            await tell_accepted(response)
            waiting = api.GetRunRequest(
                session_id=response.session_id, run_id=response.run_id, wait=True
            )
            response.run.CopyFrom((await self.get_run(tenant, waiting)).run)
        return response

    async def _take_input(self, tenant: str, request: api.StartRunRequest) -> api.StartRunResponse:
        start = self._prepare(tenant, request)
        response = api.StartRunResponse(
            session_id=start.session_id, run_id=start.event.run_started.run_id
        )
        try:
            if request.memory:
                loading = nullcontext() if start.is_new else self._loaded(tenant, start.session_id)
                async with loading as session:
                    check_seed(request.memory, session)
            if await self._start(start, request):
                return response
            await self._join(start, request)
        except (RefusalError, QuotaError):
            # Whatever stands in the way now, a repeat is told of the run that it started.
            earlier = await self._reader.earlier_start(tenant, start.request_id)
            if earlier is None:
                raise
            if earlier.digest != start.digest:
                message = "This request id has started a different run. Use a new one for each."
                raise RefusalError(StatusCode.ALREADY_EXISTS, message) from None
            response = api.StartRunResponse(
                session_id=earlier.session_id, run_id=earlier.run_id, repeated=True
            )
        if not start.is_new:
            await self._follow_input(tenant, response)
        return response

    def _prepare(self, tenant: str, request: api.StartRunRequest) -> Start:
        check_labels(agent=request.agent, user=request.user, request_id=request.request_id)
        if not request.input.strip():
            raise invalid("The input is empty. Send the user's message.")
        if len(request.instructions.encode()) > MAX_INSTRUCTIONS_BYTES:
            raise invalid("`instructions` is larger than 64 KiB. Let a tool fetch the rest.")
        given = request.session_id
        session_id = checked_session_id(given) if given else new_session_id(tenant)
        started = run_started(request, new_id(), context_names(request.context))
        started.traceparent = request_traceparent.get()
        return Start(
            tenant=tenant,
            session_id=session_id,
            is_new=not request.session_id,
            event=stamp(pb.Event(number=0 if request.session_id else 1, run_started=started)),
            request_id=request.request_id or started.run_id,
            digest=_digest(request),
            sealed_context=self._parts.sealer.seal(session_id, request.context),
        )

    async def _start(self, start: Start, request: api.StartRunRequest) -> bool:
        async with self._admitted(start.tenant, start.session_id, request.agent, request.tools):
            # Shielded, so that a run that is committed is driven even if its client has gone.
            return await asyncio.shield(self._owner.start(start, request.context))

    @asynccontextmanager
    async def _admitted(
        self, tenant: str, session_id: str, agent: str, tools: pb.ToolNames | None = None
    ) -> AsyncIterator[None]:
        self._check_is_open()  # first, so that the client tries another coordinator
        catalogs = self._parts.catalogs
        try:
            toolbox = await catalogs.toolbox(tenant, agent)
        except CatalogError as error:
            is_known = catalogs.of(tenant).has_agent(agent)
            code = StatusCode.FAILED_PRECONDITION if is_known else StatusCode.NOT_FOUND
            raise RefusalError(code, str(error)) from error
        _check_narrowing(toolbox, tools or pb.ToolNames())
        self._check_model(toolbox)
        self._quotas.check_tokens(tenant)
        async with self._place(tenant, session_id):
            yield

    def _check_is_open(self) -> None:
        if self._owner.is_draining:
            raise RefusalError(StatusCode.UNAVAILABLE, "The coordinator is shutting down.")

    def _check_model(self, toolbox: Toolbox) -> None:
        if problem := self._parts.models.why_unusable(toolbox.agent):
            raise RefusalError(StatusCode.FAILED_PRECONDITION, problem)

    @asynccontextmanager
    async def _place(self, tenant: str, session_id: str) -> AsyncIterator[None]:
        self._check_is_open()
        owner = self._owner
        if not await owner.admission.admit(tenant):
            raise RefusalError(
                StatusCode.RESOURCE_EXHAUSTED,
                f"The coordinator is at its limit of {owner.admission.capacity} runs. "
                "Try again shortly, add coordinators, or raise TOOLRAIL_MAX_RUNS.",
            )
        try:
            async with self._quotas.place(tenant, session_id):
                yield
        finally:
            owner.admission.leave(tenant)

    async def _join(self, start: Start, request: api.StartRunRequest) -> None:
        if not start.is_new:
            row = await self._row(start.tenant, start.session_id)
            check_user(row, request.user)
            check_has_model(row, "Start a new session for input.")
            check_not_frozen(row)
            check_not_doomed(row)
            if row.parent:
                message = f"The session is a sub-agent's. Send input to its parent, {row.parent}."
                raise RefusalError(StatusCode.FAILED_PRECONDITION, message)
            if request.agent != row.agent:
                raise invalid(
                    f"The session is with agent {row.agent!r}. Name it, or start a new one."
                )
            queued = pb.InputQueued(input=start.event.run_started, interrupts=request.interrupt)
            if await asyncio.shield(self._owner.join(start, pb.Event(input_queued=queued))):
                return
        raise RefusalError(StatusCode.ABORTED, "The run could not be started. Try again.")

    async def _follow_input(self, tenant: str, response: api.StartRunResponse) -> None:
        """Wait until the input is in the log, and name the run that took it."""
        row = await self._row(tenant, response.session_id)
        await self._until_read(tenant, row.id, row.inbox_posted)
        async with self._loaded(tenant, row.id) as session:
            if (taken := find(session, response.run_id)) and taken.run.id != response.run_id:
                response.run_id, response.joined = taken.run.id, True


def _check_narrowing(toolbox: Toolbox, tools: pb.ToolNames) -> None:
    for each in tools.names:
        if not matching(toolbox.tools, each):
            raise invalid(
                f"`tools` names {each[:100]!r}, which agent {toolbox.agent.name!r} lacks."
            )


def _digest(request: api.StartRunRequest) -> bytes:
    """The context and instructions are left out: a token or a date may be new on a retry."""
    essence = "\0".join((request.agent, request.session_id, request.user, request.input))
    digest = hashlib.sha256(essence.encode())
    tools = sorted(set(request.tools.names)) if request.HasField("tools") else None
    if request.memory or tools is not None:
        digest.update(b"\xff")  # which no UTF-8 text holds, so no input can pass for the rest
        digest.update(json.dumps([sorted(request.memory.items()), tools]).encode())
    return digest.digest()[:16]


def context_names(context: str) -> list[str]:
    if len(context.encode()) > MAX_CONTEXT_BYTES:
        raise invalid("The context is larger than 1 MiB. Pass an id, and let the tool fetch it.")
    try:
        values = json.loads(context or "{}")
    except RecursionError:
        raise invalid("`context` is past the limit on nesting. Make it flatter.") from None
    except ValueError:
        values = None
    if not isinstance(values, dict):
        raise invalid("`context` must be a JSON object.")
    level: list[Any] = [values]
    for _ in range(MAX_CONTEXT_DEPTH):
        inside = (e for each in level for e in (each.values() if isinstance(each, dict) else each))
        if not (level := [each for each in inside if isinstance(each, dict | list)]):
            return [storable(name) for name in values]
    raise invalid(f"The context is nested more than {MAX_CONTEXT_DEPTH} deep. Flatten it.")
