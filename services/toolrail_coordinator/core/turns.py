"""Telling which runs a resent history came from, and the log of a session that goes on from it.

- A turn is known by a hash of whose it is and of all that was said up to its input.
- A history came from a run if one conversation, and no other, had that turn and got that answer.
- What no run is known to have said is taken as text. It holds no calls, so none can run again.
- A branch leaves later runs behind, and a repeat of one of their writes waits for a person.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from toolrail.payloads import to_json
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Agent
from toolrail.v1.coordinator_pb2 import ForkSessionRequest
from toolrail.v1.turn_pb2 import StartTurnRequest, Turn
from toolrail_coordinator.core import endings, forks
from toolrail_coordinator.core.runs import Call, Run
from toolrail_coordinator.core.state import Session


@dataclass(frozen=True, slots=True)
class Key:
    """How the request ids of a turn's runs begin."""

    siblings: str
    """For any input after the same history."""
    own: str

    def request_id(self, given: str) -> str:
        return self.own + _hash(given)


@dataclass(frozen=True, slots=True)
class Taken:
    """The run that took a turn."""

    session: Session
    place: int

    @property
    def run(self) -> Run:
        return self.session.runs[self.place]

    @property
    def origin(self) -> str:
        """The same for all the branches of a conversation, since a copy keeps its runs' ids."""
        return self.session.runs[0].id


def keys(request: StartTurnRequest, speaker: Sequence[str]) -> list[Key]:
    """With no name to go by, the instructions or the context may be all that tells users apart."""
    names = [request.agent, *speaker, request.conversation]
    before = _hash(*names, *([] if is_named(request) else [request.instructions, request.context]))
    found = []
    for turn in request.turns:
        said = _hash(turn.input)
        found.append(Key(f"turn{before}", f"turn{before}{said}"))
        before = _hash(before, said, _squeezed(turn.answer))
    return found


def is_named(request: StartTurnRequest) -> bool:
    return bool(request.user or request.conversation)


def find(session: Session, run_id: str) -> Taken | None:
    """Input that joined a run is known by the id of the run that it would have started."""
    for place in reversed(range(len(session.runs))):
        run = session.runs[place]
        if run_id in (run.id, *(each.input.run_id for each in run.joined)):
            return Taken(session, place)
    return None


def gave(taken: Taken, turn: Turn, request: StartTurnRequest) -> bool:
    """Whether a client could have got the turn's answer from the run, streamed or not."""
    run, answer = taken.run, _squeezed(turn.answer)
    if run.cancelled or run.status == pb.RUN_STATUS_FAILED:
        return True  # the log does not hold the start of a reply that it was shown
    if not turn.HasField("answer"):
        return is_named(request)
    asked = [each.approval_request for each in run.calls] + [e.request for e in run.pending_below]
    if taken.session.id in answer or any(
        each and each.is_question and answer.endswith(_squeezed(each.reason)) for each in asked
    ):
        return True  # it was told that the run was waiting
    output = _squeezed(run.output)
    if not (run.has_ended and answer.endswith(output)):
        return False
    answer = answer.removesuffix(output)
    for reply in reversed(run.replies):
        answer = answer.removesuffix(_squeezed(reply.text))
    return not answer


def may_be_shown_live(agent: Agent) -> bool:
    """These agents' answers may yet be rejected or rewritten, and text cannot be taken back."""
    is_bound = agent.tool_choice not in ("", "none")
    return not (agent.output or agent.check_answer or agent.finish_tool or is_bound)


def may_have_written(call: Call) -> bool:
    is_refused = call.result and call.result.outcome.ending == pb.ENDING_REFUSED
    is_sure = is_refused and call.result and call.result.failure.error == call.result.outcome.error
    return any(each.grant for each in call.attempts) and not is_sure


def through(events: Sequence[pb.Event], place: int) -> list[pb.Event]:
    """The events before the run after the one at `place`."""
    starts = [at for at, each in enumerate(events) if each.HasField("run_started")]
    return list(events[: starts[place + 1]] if place + 1 < len(starts) else events)


def before_answer(taken: Taken, events: Sequence[pb.Event]) -> list[pb.Event]:
    """The events up to the results of the run's last calls."""
    earlier = sum(len(run.replies) for run in taken.session.runs[: taken.place])
    last = max(step for step, reply in enumerate(taken.run.replies, 1) if reply.calls)
    asked = ForkSessionRequest(at=earlier + last)
    return forks.fork(taken.session.id, through(events, taken.place), asked, pb.RunStarted())[0]


def as_text(session: Session, turn: Turn, started: pb.RunStarted) -> Iterable[pb.Event]:
    """A run that has ended. Each event must be applied before the next is asked for."""
    yield pb.Event(run_started=started)
    if turn.HasField("answer"):
        yield pb.Event(model_replied=pb.ModelReplied(text=turn.answer))
        yield endings.end(session, pb.RUN_STATUS_COMPLETED)
    else:
        reason = "The client's history has no answer to this input."
        yield endings.end(session, pb.RUN_STATUS_STOPPED, reason)


def _squeezed(text: str) -> str:
    """Clients trim what they were sent, and a stream puts blank lines between replies."""
    return "".join(text.split())


def _hash(*parts: str) -> str:
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:32]
