"""Seeing one session's attempts through: the permit, the sending, the go-ahead, the outcome."""

import asyncio
import os
import random

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.transport_pb2 import Checkpoint
from toolrail_coordinator.core import results
from toolrail_coordinator.core.attempting import attempt_at
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.dispatch.flight import Flight
from toolrail_coordinator.dispatch.permits import Permit, needs_permit
from toolrail_coordinator.observing.spans import attempt_traceparent
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.store.log import Log
from toolrail_coordinator.surroundings import Attempter

_TOKEN_BYTES = 8
_UNREADABLE_CONTEXT = "the run's context was encrypted with another secret key"


class _UnavailableError(Exception):
    """The attempt cannot start. The message is the cause."""


class Attempts(Attempter):
    def __init__(self, parts: Parts, log: Log, context: str | None) -> None:
        super().__init__(log.session, context)
        self._parts = parts
        self._log = log
        self._tenant = log.lease.tenant
        self._flights: dict[bytes, Flight] = {}
        self._early: list[Flight] = []

    async def run(self, call: Call) -> None:
        log, parts = self._log, self._parts
        attempt = call.open_attempt
        token = attempt.token if attempt else os.urandom(_TOKEN_BYTES)
        permit = None
        if needs_permit(call):
            permit = Permit(parts.locks, parts.rates, self._tenant, call, token)

        if attempt is None:
            try:
                await self._get_ready(call, permit)
            except _UnavailableError as error:
                outcome = pb.Outcome(ending=pb.ENDING_UNAVAILABLE, cause=str(error))
                log.append(results.settle(call, outcome))
                if permit and not results.job_goes_on(call):
                    log.after_commit(permit.release_earlier)
                return
            log.append(results.send(call, token))
            if permit and call.checkpoint:  # until the commit, a new owner needs them to inherit
                log.after_commit(permit.release_earlier)
            parts.dispatcher.send(self._new_flight(call, token))
        elif token not in self._flights:
            parts.dispatcher.adopt(self._new_flight(call, token), attempt.grant)
            if self.context is None and not attempt.grant:  # it must not be sent again without
                self._flights[token].give_up(pb.ENDING_UNAVAILABLE, _UNREADABLE_CONTEXT)
        flight = self._flights[token]

        if call.must_stop:
            await log.commit()
            parts.dispatcher.stop(flight)
        while flight.outcome is None or flight.checkpoint:
            if flight.checkpoint:
                await self._save(call, flight, flight.checkpoint)
            elif flight.ask and not call.must_stop:
                await self._answer(call, flight, permit)
            else:
                if flight.progress:
                    parts.signals.notify(log.session.id, draft_only=True)
                await flight.changed.wait()
                flight.changed.clear()
        await self._settle(call, flight, flight.outcome, permit)

    def progress(self) -> list[pb.CallProgress]:
        found = []
        for flight in self._flights.values():
            if flight.progress and (call := self._log.session.find_call(flight.attempt.call)):
                attempt = call.open_attempt
                if (
                    attempt
                    and attempt.token == flight.token
                    and attempt.number <= self._log.committed
                ):
                    found.append(flight.progress)
        return found

    @property
    def started_early(self) -> int:
        return len(self._early)

    def start_early(self, made: pb.Call) -> bool:
        """Send the next call of an unfinished reply, if it is a read that nothing would hold up."""
        session = self._log.session
        if (
            made.HasField("refusal")
            or made.raw_arguments
            or made.references
            or self.context is None
        ):
            return False
        call = Call(made, session.tools[made.name])
        if (
            self._log.lost
            or call.is_write
            or call.tool.approval
            or call.tool.has_check
            or call.tool.hook_seconds  # a discarded attempt has no call to run it for
            or call.tool.built_in
            or needs_permit(call)
            or len(self._early) >= session.agent.max_parallel_calls
            or not self._parts.breakers.is_closed(self._tenant, call.tool)
        ):
            return False
        self._early.append(self._new_flight(call, os.urandom(_TOKEN_BYTES)))
        self._parts.dispatcher.send(self._early[-1])
        return True

    def keep_early(self) -> None:
        """Make attempts of the early starts that the finished reply still agrees with."""
        for call in self._log.session.run.step[: len(self._early)]:
            flight = self._early[0]
            if call.made.HasField("refusal") or (call.made.name, call.made.arguments) != (
                flight.tool.name,
                flight.attempt.arguments,
            ):
                break
            sent = pb.AttemptSent(call=call.number, token=self._early.pop(0).token)
            self._log.append(pb.Event(attempt_sent=sent))
        self.discard_early()

    def discard_early(self) -> None:
        while self._early:
            flight = self._early.pop(0)
            discarded = pb.AttemptDiscarded(
                name=flight.tool.name,
                arguments=flight.attempt.arguments,
                outcome=flight.outcome,
                token=flight.token,
            )
            self._log.append(pb.Event(attempt_discarded=discarded))
            self._close(flight)

    def disown(self) -> None:
        """Leave what is under way to the session's next owner."""
        while self._flights:
            self._parts.dispatcher.disown(self._flights.popitem()[1])

    async def _get_ready(self, call: Call, permit: Permit | None) -> None:
        if call.checkpoint:  # else a new owner could resume the attempt that this one follows
            await self._log.commit()
        if self.context is None:
            raise _UnavailableError(_UNREADABLE_CONTEXT)
        if backoff := results.backoff_seconds(call):
            await asyncio.sleep(results.least_wait_seconds(call) + backoff * random.uniform(0.5, 1))
        try:
            if permit:
                await self._take(permit, again=False)
            is_first = not (call.attempts or call.is_checking)
            if is_first and not await self._parts.breakers.allows(self._tenant, call.tool):
                raise _UnavailableError("it has failed many times in a row, and is being rested")
        except BaseException:
            if permit:  # safe, since nobody else has heard of this token
                permit.release()
            raise

    async def _take(self, permit: Permit, *, again: bool) -> None:
        seconds = self._parts.worker_wait_seconds
        try:
            async with asyncio.timeout(seconds):
                await permit.take(again=again)
        except TimeoutError:
            raise _UnavailableError(f"{permit.waiting_for} for {seconds:g} s") from None

    async def _answer(self, call: Call, flight: Flight, permit: Permit | None) -> None:
        """Give the go-ahead. For a write it is committed first, so it is given only once."""
        if permit:
            try:
                await self._take(permit, again=True)
            except _UnavailableError as error:
                if flight.outcome is None:
                    flight.give_up(pb.ENDING_UNAVAILABLE, str(error))
        go_ahead, flight.ask = flight.ask, None
        if go_ahead is None or flight.outcome or flight.is_closed:
            return
        if call.needs_grant:
            if not (granted := results.grant(call, flight.worker, go_ahead.nonce)):
                return
            self._log.append(granted)
            await self._log.commit()
        if flight.outcome is None and flight.nonce == go_ahead.nonce:
            self._parts.dispatcher.go_ahead(flight, go_ahead)
        else:  # nobody else can send this go-ahead, so the write is known not to have run
            flight.give_up(pb.ENDING_NOT_STARTED, "its worker went away before the go-ahead")

    async def _save(self, call: Call, flight: Flight, checkpoint: Checkpoint) -> None:
        if saved := results.save(call, flight.token, checkpoint.value):
            self._log.append(saved)
        await self._log.commit()
        self._parts.dispatcher.acknowledge(flight, checkpoint)

    async def _settle(
        self, call: Call, flight: Flight, outcome: pb.Outcome, permit: Permit | None
    ) -> None:
        log = self._log
        event = results.settle(call, outcome)
        if event.WhichOneof("kind") in ("call_ended", "call_given_up") and not call.is_checking:
            await self._tell_breaker(call, outcome)
        log.append(event)
        log.after_commit(lambda: self._close(flight))
        may_be_running = outcome.ending == pb.ENDING_LOST or results.job_goes_on(call)
        if permit and not may_be_running:
            # Not before the commit: a new owner may have given this very attempt its go-ahead.
            log.after_commit(permit.release)
            log.hurry()

    async def _tell_breaker(self, call: Call, outcome: pb.Outcome) -> None:
        if (healthy := results.tool_is_healthy(outcome)) is not None:
            await self._parts.breakers.record(self._tenant, call.tool, healthy)

    def _new_flight(self, call: Call, token: bytes) -> Flight:
        session, context = self._log.session, self.context
        attempt = attempt_at(session, call, token, context)
        if self.earlier_contexts:
            attempt.earlier_contexts.extend(self.earlier_contexts)
        if context or self.earlier_contexts:
            attempt.tag_key = self._parts.sealer.tag_key(self._tenant, session)
        attempt.fence = self._log.lease.fence
        attempt.traceparent = attempt_traceparent(session.run, token)
        is_gated = call.needs_grant or needs_permit(call)
        flight = self._flights[token] = Flight(self._tenant, call.tool, attempt, is_gated)
        return flight

    def _close(self, flight: Flight) -> None:
        if self._flights.pop(flight.token, None):
            self._parts.dispatcher.close(flight)


class LiveReads(Attempts):
    """A trial's, which must cost the real sessions nothing once they have ended."""

    def disown(self) -> None:
        """No other owner will come for them, so they are stopped."""
        for flight in list(self._flights.values()):
            self._close(flight)
            if flight.is_gated:
                self._parts.locks.release(flight.token)

    async def _tell_breaker(self, call: Call, outcome: pb.Outcome) -> None:
        """They may fail for want of a context, or on arguments that no real run would give."""
