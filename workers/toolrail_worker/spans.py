"""An attempt's `execute_tool` span. The supervisor emits it, so it survives the runner's death."""

from toolrail.telemetry import Place, captures_content, emit
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.transport_pb2 import Attempt


def tool_place(attempt: Attempt) -> Place | None:
    parent = Place.parse(attempt.traceparent)
    return parent.child("execute_tool") if parent else None


def emit_tool(tool: str, attempt: Attempt, outcome: pb.Outcome) -> None:
    parent, place = Place.parse(attempt.traceparent), tool_place(attempt)
    if not (parent and place and parent.is_sampled):
        return
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": str(attempt.call),
        "gen_ai.conversation.id": attempt.session_id,
    }
    if captures_content():
        attributes["gen_ai.tool.call.arguments"] = attempt.arguments
        attributes["gen_ai.tool.call.result"] = outcome.result
    error = ""
    if outcome.ending != pb.ENDING_RETURNED:
        error = outcome.error or pb.Ending.Name(outcome.ending).removeprefix("ENDING_").lower()
    times = outcome.start_time.ToNanoseconds(), outcome.end_time.ToNanoseconds()
    emit(f"execute_tool {tool}", place, parent, times, attributes, error=error)
