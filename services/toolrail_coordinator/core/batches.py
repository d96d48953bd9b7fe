"""A batch's one reply, which its caller has written. From there on it is a step like any other."""

from dataclasses import dataclass

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.batch_pb2 import SentCall
from toolrail_coordinator.core import endings
from toolrail_coordinator.core.decoding.fragments import WrittenCall
from toolrail_coordinator.core.scopes import Offer
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.validation import no_such_tool, review_call


@dataclass(frozen=True, slots=True)
class TakeBatch:
    """Pin the tools that the batch names, and record its calls as the reply."""


def pin(session: Session, offer: Offer) -> pb.Event | None:
    """Only the tools that are called, and each only once while it stays as it is."""
    found = (offer.find(each.name) for each in session.run.started.batch.calls)
    named = {tool.name: tool for tool in found if tool}
    new = [tool for name, tool in named.items() if session.tools.get(name) != tool]
    is_same = session.pinned and session.agent == offer.agent
    if not is_same or any(tool.name in session.tools for tool in new):
        return pb.Event(agent_pinned=pb.AgentPinned(agent=offer.agent, tools=named.values()))
    return pb.Event(tools_added=pb.AgentPinned(tools=new)) if new else None


def reply(session: Session, offer: Offer) -> pb.Event:
    """Calls keep their ids, however odd: only the caller reads them."""
    sent = session.run.started.batch.calls
    calls = [_review(session, offer, each, place) for place, each in enumerate(sent)]
    return pb.Event(model_replied=pb.ModelReplied(calls=calls))


def end(session: Session) -> pb.Event:
    if session.run.cancelled:
        return endings.cancelled(session, session.run.cancelled)
    return endings.end(session, pb.RUN_STATUS_COMPLETED)


def _review(session: Session, offer: Offer, sent: SentCall, place: int) -> pb.Call:
    tool = offer.find(sent.name)
    name = tool.name if tool else sent.name
    written = WrittenCall(sent.id, name, [sent.arguments], is_cut_off=sent.is_cut_off)
    call = review_call(session, written, place)
    if not tool:  # an earlier batch, with another scope, may have pinned one by this name
        message = no_such_tool(sent.name[:100], offer.real_names)
        call.refusal.CopyFrom(pb.Failure(error="unknown_tool", message=message))
    return call
