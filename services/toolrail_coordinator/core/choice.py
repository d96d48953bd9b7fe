"""What the next reply may be: which calls, and an answer in what form.

The server is asked to hold the model to it. Many servers do not, so each reply is checked too.
"""

import functools
import json

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_FINISH
from toolrail_coordinator.core.grammar import grammar_safe
from toolrail_coordinator.core.state import Session


def is_tool_free(session: Session) -> bool:
    run = session.run
    correction = run.recent[-1].correction if run.recent else None
    is_mending = bool(correction and correction.is_about_form)
    return bool(run.guard) or is_mending or session.agent.tool_choice == "none"


def owed_call(session: Session) -> str:
    """ "required" or a tool's name, until the run has made such a call. So it cannot loop."""
    choice = session.agent.tool_choice
    is_possible = bool(session.tools) if choice == "required" else choice in session.tools
    if choice == "none" or not is_possible or session.run.guard:
        return ""
    made = (call.made for call in session.run.calls)
    is_met = any(
        choice in ("required", each.name) and not each.HasField("refusal") for each in made
    )
    return "" if is_met else choice


def response_format(session: Session) -> dict[str, object] | None:
    """The strongest that the server has not refused. Beside tools, it would prevent every call."""
    run, output = session.run, session.agent.output
    if not output or run.guard or (session.tools and not is_tool_free(session)):
        return None
    formats = _formats(output)
    return formats[run.refused_formats] if run.refused_formats < len(formats) else None


def enforce(session: Session, reply: pb.ModelReplied) -> None:
    """Refuse the calls that the reply should not have made."""
    if session.run.guard and reply.calls:
        names = ", ".join(call.name[:64] for call in reply.calls[:20])
        reply.repairs.append(f"dropped calls from the last reply of a stopped run: {names}")
        del reply.calls[:]
    if is_tool_free(session):
        for call in reply.calls:
            _deny(call, "You have no tools for this reply. Give your answer.")
        return
    if (owed := owed_call(session)) not in ("", "required"):
        for call in reply.calls:
            if call.name == owed and not call.HasField("refusal"):
                break
            if call.name != owed:
                _deny(call, f"Call {owed} first.")
    if session.agent.finish_tool and len(reply.calls) > 1:
        for call in reply.calls:
            if call.name in session.tools and session.tools[call.name].built_in == BUILT_IN_FINISH:
                _deny(call, "Read the results of your other calls, and then call finish alone.")


def _deny(call: pb.Call, message: str) -> None:
    call.refusal.CopyFrom(pb.Failure(error="denied", message=message))


@functools.lru_cache(maxsize=1024)
def _formats(output: str) -> list[dict[str, object]]:
    schema = json.loads(grammar_safe(output) or output)
    constrained = {"name": "answer", "strict": True, "schema": schema}
    formats: list[dict[str, object]] = [{"type": "json_schema", "json_schema": constrained}]
    if schema.get("type") == "object":  # JSON mode writes nothing else
        formats.append({"type": "json_object"})
    return formats
