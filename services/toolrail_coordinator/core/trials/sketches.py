"""A trial's steps in brief, for people to read."""

from collections.abc import Container

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.what_if_pb2 import StepSketch
from toolrail_coordinator.core.messages import text_of
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session

CHARACTERS = 4000


def calls_of(session: Session, reply: pb.ModelReplied) -> list[Call]:
    return [session.calls[made.number - 1] for made in reply.calls]


def sketch(session: Session, reply: pb.ModelReplied, live: Container[Call] = ()) -> StepSketch:
    step = StepSketch(text=clipped(reply.text))
    for call in calls_of(session, reply):
        step.calls.add(
            name=clipped(call.made.name),
            arguments=clipped(written(call.made)),
            result=clipped(text_of(call.result)) if call.result else None,
            refusal=clipped(call.made.refusal.message),
            is_live=call in live,
        )
    return step


def written(made: pb.Call) -> str:
    return (made.HasField("refusal") and made.raw_arguments) or made.arguments


def clipped(text: str, characters: int = CHARACTERS) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1]}…"
