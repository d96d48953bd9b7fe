"""What a trial is given in place of the world."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.replies import Reply
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session


class CutShortError(Exception):
    """The trial cannot go on. The message says why, and is no fault of the agent."""


class Script(ABC):
    """Each method gets the session that is being tried."""

    starts: Sequence[pb.RunStarted]

    @abstractmethod
    def result_for(self, session: Session, call: Call) -> list[pb.Event]:
        """The events that end the call, or none if the script has no result for it."""

    def before_request(self, session: Session) -> list[pb.Event]:
        """What happens before the next request is built."""
        return []

    def during_request(self, session: Session) -> list[pb.Event]:
        """What happens while the model writes its reply."""
        return []

    def stand_in(self, session: Session, body: bytes, reply: Reply) -> bool:
        """Fill in the reply and say so, or leave it to the model."""
        return False


def returned(call: Call, result: str = "") -> pb.Event:
    """It needs no attempt, and skips any check."""
    outcome = pb.Outcome(ending=pb.ENDING_RETURNED, result=result)
    return pb.Event(call_ended=pb.CallEnded(call=call.number, outcome=outcome))
