"""A session as an OpenAI transcript: all that was said, with nothing clipped or summarised."""

from collections.abc import Iterator, Sequence

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.archives.originals import Fields, restored
from toolrail_coordinator.core.messages import Replied, Result, Said, said_with
from toolrail_coordinator.core.prompt import shown_tools


def transcript(events: Sequence[pb.Event]) -> Fields:
    """The instructions and tools are the last that the model was shown."""
    pinned, original = pb.AgentPinned(), ""
    for event in events:
        if event.HasField("agent_pinned"):
            pinned, original = pb.AgentPinned(), event.original
        pinned.MergeFrom(event.agent_pinned)
        pinned.MergeFrom(event.tools_added)
    system = (
        restored(system_message(pinned), original)
        if pinned.agent.instructions or original
        else None
    )
    messages = [each for each in (system, *_messages(events)) if each is not None]

    imported = next((each for each in events if each.HasField("imported")), pb.Event())
    # A transcript has no pinned tools, so any that there are were shown after it.
    return {"messages": messages, **(restored({}, imported.original) or {}), **_tools(pinned)}


def system_message(pinned: pb.AgentPinned) -> Fields:
    return {"role": "system", "content": pinned.agent.instructions}


def _tools(pinned: pb.AgentPinned) -> Fields:
    return {"tools": shown_tools(pinned, constrained=False)} if pinned.tools else {}


def _messages(events: Sequence[pb.Event]) -> Iterator[Fields | None]:
    ids: dict[int, str] = {}
    results: list[pb.Event] = []
    queued: list[str] = []
    imported = max((each.number for each in events if each.HasField("imported")), default=0)

    def close_step() -> Iterator[Fields | None]:
        if results and results[0].number > imported:  # a transcript's own order stands
            results.sort(key=lambda each: each.call_ended.call)
        for each in results:
            yield restored(
                Result(ids[each.call_ended.call], each.call_ended).fields(), each.original
            )
        results.clear()

    for event in events:
        if event.HasField("input_queued"):
            queued += (each.text for each in said_with(event.input_queued.input))
        elif event.call_ended.call in ids:
            results.append(event)
        elif event.HasField("model_replied"):
            yield from close_step()
            ids = {call.number: call.id for call in event.model_replied.calls}
            yield restored(Replied(event.model_replied).fields(), event.original)
        elif texts := _said(event, queued):
            yield from close_step()
            yield from (restored(Said(text).fields(), event.original) for text in texts)
    yield from close_step()


def _said(event: pb.Event, queued: list[str]) -> list[str]:
    match kind := event.WhichOneof("kind"):
        case "run_started" if not event.run_started.HasField("batch"):
            return [each.text for each in said_with(event.run_started)]
        case "input_delivered":
            texts, queued[:] = queued[:], []
            return texts
        case "note_added" | "reply_corrected" | "guard_fired":
            return [getattr(event, kind).text]
    return []
