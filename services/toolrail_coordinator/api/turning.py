"""Answering a client that sends its whole history each time. `core/turns.py` has the rules."""

import asyncio
import math
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from grpc import StatusCode

from toolrail.telemetry import request_traceparent
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.turn_pb2 import StartTurnRequest, StartTurnResponse, Turn
from toolrail.views import Run as RunFace
from toolrail_coordinator.api.access import speaker
from toolrail_coordinator.api.refusals import RefusalError, check_labels, invalid
from toolrail_coordinator.api.running import RunningService
from toolrail_coordinator.core import turns
from toolrail_coordinator.core.catalog import CatalogError
from toolrail_coordinator.core.repeats import identity
from toolrail_coordinator.core.runs import Run
from toolrail_coordinator.core.state import Session, fold
from toolrail_coordinator.core.turns import Key, Taken
from toolrail_coordinator.core.views import run_view
from toolrail_coordinator.store.copies import Batch, Copy
from toolrail_coordinator.store.ids import new_id, new_session_id
from toolrail_coordinator.store.leases import Start
from toolrail_coordinator.store.log import stamp

MAX_TURNS = 5000

_TURNS_SEARCHED = 16
_MOST_RUNS = 8
"""A turn that more runs than this have taken is too common to say whose a history is."""


@dataclass(slots=True)
class _Asked:
    tenant: str
    request: StartTurnRequest
    keys: list[Key]
    request_id: str
    sessions: dict[str, Session] = field(default_factory=dict)
    """Those loaded so far."""
    loans: AsyncExitStack = field(default_factory=AsyncExitStack)
    may_have_joined: bool = False

    def starting(self, session_id: str = "") -> api.StartRunRequest:
        request = self.request
        return api.StartRunRequest(
            agent=request.agent,
            input=request.turns[-1].input,
            instructions=request.instructions,
            user=request.user,
            context=request.context,
            session_id=session_id,
            request_id=self.request_id,
        )


class TurningService(RunningService):
    async def start_turn(self, tenant: str, request: StartTurnRequest) -> StartTurnResponse:
        _check(request)
        keys = turns.keys(request, speaker(request.user))
        asked = _Asked(tenant, request, keys, keys[-1].request_id(request.request_id or new_id()))
        after = None
        if not await self._reader.earlier_start(tenant, asked.request_id):
            async with asked.loans:
                if tried := await self._first_try(asked):
                    return StartTurnResponse(session_id=tried.session.id, run_id=tried.run.id)
                after = await self._take_turn(asked)

        # However the turn was taken, and by whichever of two tries, its request id says where.
        row = await self._reader.earlier_start(tenant, asked.request_id)
        assert row
        response = api.StartRunResponse(session_id=row.session_id, run_id=row.run_id)
        if asked.may_have_joined or after is None:
            await self._follow_input(tenant, response)
        started = StartTurnResponse(session_id=row.session_id, run_id=response.run_id)
        with suppress(CatalogError):
            agent = self._parts.catalogs.of(tenant).toolbox(request.agent).agent
            if after is not None and turns.may_be_shown_live(agent):
                started.live_after = after
        return started

    async def _first_try(self, asked: _Asked) -> Taken | None:
        """The run that a retry must not start again. One that ended harmlessly may be."""
        if not (seconds := asked.request.retry_of_seconds):
            return None
        recent = await self._runs(asked, asked.keys[-1].own, max(time.time() - seconds, 0))
        is_clear = len(recent) == 1 or turns.is_named(asked.request)
        for taken in recent[:1] if is_clear else recent:
            if not taken.run.has_ended or await self._writes(asked, taken.session, [taken.run]):
                if is_clear:
                    return taken
                raise RefusalError(
                    StatusCode.ALREADY_EXISTS,
                    "This is a retry of one of several equal requests, so it might repeat a write. "
                    "Give each request an id of its own, or say which user it is for.",
                )
        return None

    async def _take_turn(self, asked: _Asked) -> int | None:
        """Gives the number of the last event that was there before, unless nothing was started."""
        history = asked.request.turns[:-1]
        known, source = await self._source(asked)
        if not (source or asked.request.conversation):
            return await self._branch(asked, None, history, [])

        following = await self._runs(asked, asked.keys[known].siblings)
        if same := await self._runs(asked, asked.keys[-1].own):
            last = same[0]
            if not last.run.has_ended or await self._writes(asked, last.session, [last.run]):
                return await self._regenerate(asked, last, following)
        if source:
            is_last = source.run is source.session.run
            if is_last and known == len(history) and not following:
                return await self._go_on(asked, source)
            following += [] if is_last else [Taken(source.session, source.place + 1)]
            if not source.run.has_ended or any(each.run is source.run for each in following):
                # Later input is in the same run, so no copy could leave that out.
                return await self._branch(asked, None, history, [source, *following])
        return await self._branch(asked, source, history[known:], following)

    async def _source(self, asked: _Asked) -> tuple[int, Taken | None]:
        """The most turns of the history that a run is known to have had, and the last one's run."""
        request = asked.request
        for place in range(len(request.turns) - 2, -1, -1)[:_TURNS_SEARCHED]:
            runs = await self._runs(asked, asked.keys[place].own, if_few=not request.conversation)
            runs = [each for each in runs if turns.gave(each, request.turns[place], request)]
            if runs and (request.conversation or len({each.origin for each in runs}) == 1):
                return place + 1, runs[0]
        return 0, None

    async def _go_on(self, asked: _Asked, source: Taken) -> int:
        tenant, session = asked.tenant, source.session
        request = asked.starting(session.id)
        start = self._prepare_turn(asked, request)
        pending = RunFace(run_view(session, source.run)).pending
        if question := next((each for each in pending if each.is_question), None):
            await self._leases.reserve(tenant, asked.request_id, session.id, source.run.id)
            by = session.user.strip() or "user"
            answer = pb.ApprovalDecided(
                call=question.number, approved=True, answer=request.input, by=by
            )
            await self.decide_approval(
                tenant, api.DecideApprovalRequest(session_id=question.session_id, decision=answer)
            )
        elif not await self._start(start, request):
            asked.may_have_joined = True
            try:
                await self._join(start, request)
            except RefusalError:
                if not await self._reader.earlier_start(tenant, asked.request_id):
                    raise
        return session.head

    async def _regenerate(self, asked: _Asked, last: Taken, others: Sequence[Taken]) -> int | None:
        """The run's calls stand, and only its answer is written again."""
        run, session = last.run, last.session
        if run.cancelled and run.has_ended:  # a copy of its calls would hold its cancel too
            return await self._branch(asked, last, [], [last, *others])
        if not run.has_ended or (run.status == pb.RUN_STATUS_COMPLETED and run.replies[-1].calls):
            await self._leases.reserve(asked.tenant, asked.request_id, session.id, run.id)
            return None
        names = self._prepare_turn(asked, asked.starting()).event.run_started.context_names
        forked = await self._leave_behind(asked, [last, *others])
        forked.session_id = session.id
        forked.context_names.extend(names)
        copy = _Copying(
            asked.tenant, turns.before_answer(last, await self._events_of(asked, session))
        )
        copy.add_fork(forked)
        return await self._start_copy(asked, copy)

    async def _branch(
        self, asked: _Asked, source: Taken | None, history: Sequence[Turn], left: Sequence[Taken]
    ) -> int:
        request = asked.starting()
        start = self._prepare_turn(asked, request)
        forked = await self._leave_behind(asked, left)
        if not (source or history or forked.unknown_writes):
            await self._start(start, request)
            return 0
        kept = []
        if source:
            forked.session_id = source.session.id
            kept = turns.through(await self._events_of(asked, source.session), source.place)
        copy = await asyncio.to_thread(_Copying, asked.tenant, kept)
        await asyncio.to_thread(copy.add_history, history, start.event.run_started, forked)
        return await self._start_copy(asked, copy)

    async def _leave_behind(self, asked: _Asked, left: Sequence[Taken]) -> pb.Forked:
        """These runs and those after them. One under way could yet write what the new one does."""
        writes: set[bytes] = set()
        for taken in left:
            session = taken.session
            if not session.run.has_ended and turns.is_named(asked.request):
                cancel = api.CancelRunRequest(
                    session_id=session.id, run_id=session.run.id, cause="its input was edited"
                )
                await self.cancel_run(asked.tenant, cancel)
                session = await self._afresh(asked, session.id)
            writes |= await self._writes(asked, session, session.runs[taken.place :])
            writes |= session.unknown_elsewhere
        return pb.Forked(unknown_writes=sorted(writes))

    async def _writes(self, asked: _Asked, session: Session, runs: Iterable[Run]) -> set[bytes]:
        """The identities of what these runs and their sub-agents may have changed."""
        writes: set[bytes] = set()
        for call in (call for run in runs for call in run.calls):
            if turns.may_have_written(call):
                writes.add(identity(session, call))
            elif call.child and await self._reader.session(asked.tenant, call.child.child):
                child = await self._session(asked, call.child.child)
                writes |= await self._writes(asked, child, child.runs)
        return writes

    async def _runs(
        self, asked: _Asked, key: str, since: float = 0, *, if_few: bool = False
    ) -> list[Taken]:
        """Newest first."""
        rows = await self._reader.starts(asked.tenant, key, since, _MOST_RUNS + 1)
        if if_few and len(rows) > _MOST_RUNS:
            return []
        found = [turns.find(await self._session(asked, r.session_id), r.run_id) for r in rows]
        return [each for each in found if each]

    async def _session(self, asked: _Asked, session_id: str) -> Session:
        if session_id not in asked.sessions:
            asked.sessions[session_id] = await self._afresh(asked, session_id)
        return asked.sessions[session_id]

    async def _afresh(self, asked: _Asked, session_id: str) -> Session:
        return await asked.loans.enter_async_context(self._loaded(asked.tenant, session_id))

    async def _events_of(self, asked: _Asked, session: Session) -> list[pb.Event]:
        return (await self._log(asked.tenant, await self._row(asked.tenant, session.id))).events

    def _prepare_turn(self, asked: _Asked, request: api.StartRunRequest) -> Start:
        start = self._prepare(asked.tenant, request)
        if asked.request.sampling.ListFields():
            start.event.run_started.sampling.CopyFrom(asked.request.sampling)
        return start

    async def _start_copy(self, asked: _Asked, copy: "_Copying") -> int:
        sealed = self._parts.sealer.seal(copy.session.id, asked.request.context)
        batch = Batch(
            asked.tenant, [Copy(copy.session, copy.events)], asked.request_id, b"", sealed
        )
        async with self._admitted(asked.tenant, copy.session.id, asked.request.agent):
            await asyncio.shield(self._owner.start_copy(batch))
        return copy.session.head


class _Copying:
    """The log of a new session."""

    def __init__(self, tenant: str, kept: list[pb.Event]) -> None:
        self.events, self.session = kept, fold(new_session_id(tenant), kept)

    def add_history(
        self, history: Sequence[Turn], started: pb.RunStarted, forked: pb.Forked
    ) -> None:
        """The fork's mark comes before the new run, unless no run would come before the mark."""
        for turn in history:
            said = pb.RunStarted(
                run_id=new_id(), agent=started.agent, user=started.user, input=turn.input
            )
            for event in turns.as_text(self.session, turn, said):
                self._add(event)
        if is_first := not self.events:
            self._add(pb.Event(run_started=started))
            forked.context_names.extend(started.context_names)
        self.add_fork(forked)
        if not is_first:
            self._add(pb.Event(run_started=started))

    def add_fork(self, forked: pb.Forked) -> None:
        forked.at = sum(len(run.replies) for run in self.session.runs)
        forked.traceparent = request_traceparent.get()
        self._add(pb.Event(forked=forked))

    def _add(self, event: pb.Event) -> None:
        stamp(event).number = len(self.events) + 1
        self.session.apply(event)
        self.events.append(event)


def _check(request: StartTurnRequest) -> None:
    check_labels(agent=request.agent, user=request.user)
    if not 0 < len(request.turns) <= MAX_TURNS:
        raise invalid(f"A conversation needs from 1 to {MAX_TURNS:,} messages from the user.")
    if not request.turns[-1].input.strip() or request.turns[-1].HasField("answer"):
        raise invalid("The conversation must end with a message from the user that is not empty.")
    if not 0 <= request.sampling.temperature < math.inf:
        raise invalid("`temperature` must be a number, 0 or more.")
    if not request.retry_of_seconds >= 0:
        raise invalid("`retry_of_seconds` must be a number, 0 or more.")
