"""What a session does next. Starting, resuming and taking over all begin here."""

import math
from dataclasses import dataclass

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import batches, endings, guards, people, restores, results
from toolrail_coordinator.core.asking import AskModel, next_request
from toolrail_coordinator.core.batches import TakeBatch
from toolrail_coordinator.core.endings import CheckAnswer
from toolrail_coordinator.core.ordering import unblocked
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.state import Session


@dataclass(frozen=True, slots=True)
class Record:
    """Append this, and decide again."""

    event: pb.Event


@dataclass(frozen=True, slots=True)
class RunCalls:
    """Exactly these calls should each have an attempt under way."""

    calls: list[Call]


@dataclass(frozen=True, slots=True)
class Rest:
    """The run has ended or is waiting for a person."""


Next = Record | AskModel | TakeBatch | CheckAnswer | RunCalls | Rest


def decide(session: Session, now: float) -> Next:
    """`now` is in seconds since the epoch."""
    run = session.run
    if run.asked and (lapsed := people.lapse(run, now)):
        return Record(lapsed)
    if run.status != pb.RUN_STATUS_RUNNING:
        return Rest()
    if run.step:
        return _within_step(session, run, now)
    if run.is_batch:  # even a cancelled one is taken, so that each call gets its result
        return Record(batches.end(session)) if run.replies else TakeBatch()
    return _between_steps(session, run, now)


def alarm(session: Session, now: float) -> float:
    """When time alone will next change the decision, for a run that is not at rest."""
    deadline = guards.deadline(session)
    return min(deadline if deadline > now else math.inf, people.next_expiry(session.run))


def _within_step(session: Session, run: Run, now: float) -> Next:
    if run.restored and (in_doubt := restores.give_up(run)):
        return Record(in_doubt)
    if withdrawn := _withdraw(session, run, now):
        return Record(withdrawn)
    for call in run.step:
        if call.result:
            continue
        if call.report and call.report.HasField("outcome"):
            return Record(results.settle(call, call.report.outcome))
        if not call.open_attempt and (ended := results.without_running(call)):
            return Record(ended)

    started: list[Call] = []
    ready: list[Call] = []
    for call in unblocked(run.step):
        if call.pending_below:
            continue
        if call.attempts:
            started.append(call)
        elif request := people.request(session, call, now):
            return Record(request)
        elif not call.is_pending:
            ready.append(call)
    if calls := started + ready[: max(session.agent.max_parallel_calls - len(started), 0)]:
        return RunCalls(calls)
    return Record(pb.Event(run_waiting=pb.RunWaiting()))


def _withdraw(session: Session, run: Run, now: float) -> pb.Event | None:
    """A write with its go-ahead is left to finish: stopping it would put its outcome in doubt."""
    if run.cancelled:
        cause = run.cancelled.cause
    elif run.is_interrupted:
        cause = "the user sent new input"
    elif guards.deadline(session) <= now and not run.recent[-1].validation:
        cause = f"the run was out of time: its max_seconds is {session.agent.max_seconds:g}"
    else:
        return None
    for call in run.step:
        is_settled = call.result or call.cancelled or (call.approval and call.approval.answer)
        if not (is_settled or call.given_up or (call.open_attempt and call.open_attempt.grant)):
            cancel = pb.CancelRequested(run_id=run.id, call=call.number, cause=cause)
            return pb.Event(cancel_requested=cancel)
    return None


def _between_steps(session: Session, run: Run, now: float) -> Next:
    asking = next_request(session)
    ending = endings.forced(session, now, can_ask=bool(asking))
    next_ = ending or endings.conclude(session) or guards.fire(session, now)
    # Queued input waits for a reply that is being written, and no run ends without taking it in.
    # The model then has more to do, unless the ending is a forced one.
    if run.queued and (next_ or run.is_interrupted or not run.request):
        delivered = pb.InputDelivered(lifts_guard=guards.is_lifted_by_input(run))
        return Record(pb.Event(input_delivered=delivered))
    if isinstance(next_, CheckAnswer):
        unchecked = pb.Event(answer_checked=pb.AnswerChecked(failure="The run was out of time."))
        return next_ if now < guards.deadline(session) else Record(unchecked)
    if next_:
        return Record(next_)
    if session.untold and not run.request:
        text = "\n".join(map(results.describe_resolution, session.untold))
        return Record(pb.Event(note_added=pb.NoteAdded(text=text)))
    assert asking
    return asking
