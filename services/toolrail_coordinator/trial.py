"""Running the loop on a script's results. Only a read ever reaches a worker, and only if asked."""

import asyncio
from collections.abc import Callable, Sequence

from toolrail.telemetry import request_traceparent
from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import what_if_pb2 as api
from toolrail_coordinator.attempts import LiveReads
from toolrail_coordinator.core.catalog import Catalog
from toolrail_coordinator.core.replies import Reply
from toolrail_coordinator.core.runs import Call, add_usage
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.trials.script import CutShortError, Script, returned
from toolrail_coordinator.in_memory import InMemory
from toolrail_coordinator.observing import spans
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.patience import patiently
from toolrail_coordinator.rationed import model_for
from toolrail_coordinator.store.ids import new_id
from toolrail_coordinator.surroundings import Attempter, Model, Wrapping


class Trial(Attempter):
    def __init__(
        self, parts: Parts, tenant: str, script: Script, variation: api.Variation, source: str
    ) -> None:
        self._memory = InMemory(tenant, new_id())
        self.session, self._log = self._memory.session, self._memory.log
        super().__init__(self.session, variation.context)
        self.report = api.Trial()
        self.live: set[Call] = set()
        self._parts, self._tenant, self._script = parts, tenant, script
        self._workers = LiveReads(parts, self._log, self._latest_context)
        self._allows_live_reads = variation.live_reads
        self._tried = spans.Tried(source)
        if parts.is_tracing:
            self._log.observers.append(self._trace)

    async def play(self, catalog: Catalog, agent: str, context_names: Sequence[str]) -> None:
        try:
            for recorded in self._script.starts:
                started = pb.RunStarted()
                started.CopyFrom(recorded)
                started.run_id = recorded.run_id or new_id()  # by which its memory's masks are read
                started.agent, started.traceparent = agent, request_traceparent.get()
                started.context_names[:] = context_names
                self._log.append(pb.Event(run_started=started))
                await self._play_run(catalog)
                if self._has_failed():
                    self.report.failure = self.session.run.reason
                    break
        except* CutShortError as group:
            self.report.cut_short = str(group.exceptions[0])
        finally:
            if self._parts.is_tracing and self.session.runs:
                spans.emit_abandoned(self.session, self._tried)
        self.report.live_reads = len(self.live)

    async def run(self, call: Call) -> None:
        if call not in self.live and self._give_result(call):
            return
        if self._allows_live_reads and self._is_served_read(call):
            self.live.add(call)
            await self._workers.run(call)
        elif call is self.session.run.recent[-1].validation:  # the answer has passed its schema
            self._log.append(returned(call))
        else:
            await asyncio.sleep(0)  # its siblings take their results first
            raise self._no_result(call)

    def disown(self) -> None:
        self._workers.disown()

    async def _play_run(self, catalog: Catalog) -> None:
        """A call that would wait for a person gets its result at once, or ends the trial."""
        while not self.session.run.has_ended:
            await self._memory.drive(catalog, self._model, self)
            for call in self.session.run.pending:
                decided = pb.ApprovalDecided(call=call.number, approved=True)
                self._log.append(pb.Event(approval_decided=decided))
                if not self._give_result(call):
                    raise self._no_result(call)

    def _has_failed(self) -> bool:
        """A failure that came with a recorded result is only the recording's, played again."""
        run = self.session.run
        is_new = bool(run.model_failures or (run.recent and run.recent[-1].validation in self.live))
        return run.status == pb.RUN_STATUS_FAILED and is_new

    def _give_result(self, call: Call) -> bool:
        for event in (events := self._script.result_for(self.session, call)):
            self._log.append(event)
        return bool(events)

    def _is_served_read(self, call: Call) -> bool:
        return self._parts.catalogs.of(self._tenant).serves_as_read(call.tool)

    def _no_result(self, call: Call) -> CutShortError:
        if call.approval_request:
            why = "it would wait for a person"
        elif not self._is_served_read(call):
            why = "only a read that a worker serves may run"
        else:
            why = "live reads are not allowed"
        return CutShortError(f"There is no result for this call of {call.made.name}, and {why}.")

    async def _model(self, name: str) -> Model:
        for event in await patiently(self._script.before_request, self.session):
            if event.HasField("cancel_requested"):
                self._memory.post(event)
                await asyncio.Future()  # the driver cancels this task
            self._log.append(event)
        model = await model_for(self._parts, self._tenant, name)
        return _OnTrial(model, self._stand_in, self.report)

    def _stand_in(self, body: bytes, reply: Reply) -> bool:
        for event in self._script.during_request(self.session) if self.session.run.request else ():
            self._log.append(event)
        reply.is_stand_in = self._script.stand_in(self.session, body, reply)
        self._tried.has_asked = not reply.is_stand_in
        return reply.is_stand_in

    def _trace(self, session: Session, event: pb.Event) -> None:
        if session.runs:
            spans.emit_ended(session, event, self._tried)
        if event.HasField("model_requested"):
            self._tried.has_asked = False


class _OnTrial(Wrapping):
    """A model that is asked only for what the script leaves to it."""

    def __init__(
        self, model: Model, stand_in: Callable[[bytes, Reply], bool], report: api.Trial
    ) -> None:
        super().__init__(model)
        self._stand_in, self._report = stand_in, report

    async def complete(
        self,
        body: bytes,
        session: Session,
        traceparent: str,
        reply: Reply,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        if self._stand_in(body, reply):
            self._report.replies_kept += 1
            return
        await self._model.complete(body, session, traceparent, reply, on_progress)
        self._report.replies_asked += 1
        add_usage(self._report.usage, reply.usage)
