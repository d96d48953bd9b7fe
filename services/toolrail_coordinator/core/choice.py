"""What the next reply may be: which calls, and an answer in what form.

The server is asked to hold the model to it. Many servers do not, so each reply is checked too.
"""

import functools
import json
from collections.abc import Sequence

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_ASK_USER, BUILT_IN_FINISH, EFFECT_WRITE, Tool
from toolrail_coordinator.core.built_ins import is_object
from toolrail_coordinator.core.decoding.quoting import split_thinking
from toolrail_coordinator.core.grammar import grammar_safe
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.state import Session


def is_tool_free(session: Session) -> bool:
    run = session.run
    correction = run.recent[-1].correction if run.recent else None
    is_mending = bool(correction and correction.is_about_form)
    return bool(run.guard) or is_mending or session.agent.tool_choice == "none"


def owed_call(session: Session) -> str:
    """The agent's choice of a tool or of "required", until the run has made such a call."""
    choice = session.agent.tool_choice
    is_possible = bool(session.tools) if choice == "required" else choice in session.tools
    if choice == "none" or not is_possible or session.run.guard:
        return ""
    is_met = any(choice in ("required", c.made.name) and _was_valid(c) for c in session.run.calls)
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
    if session.run.guard:
        _keep_only_words(reply)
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
    if session.agent.finish_tool or session.agent.ask_user:
        _deny_the_hasty(session, reply.calls)


def _keep_only_words(reply: pb.ModelReplied) -> None:
    thought, said_from = split_thinking(reply.text)
    reply.text, reply.reasoning = reply.text[said_from:].strip(), reply.reasoning + thought
    if reply.calls:
        names = ", ".join(call.name[:64] for call in reply.calls[:20])
        reply.repairs.append(f"dropped calls from the last reply of a stopped run: {names}")
        del reply.calls[:]


def _deny_the_hasty(session: Session, calls: Sequence[pb.Call]) -> None:
    """These depend on something that the model has not read yet."""
    has_asked = False
    for call in calls:
        tool = session.tools.get(call.name) or Tool()
        if tool.built_in == BUILT_IN_FINISH and len(calls) > 1:
            _deny(call, "Read the results of your other calls, and then call finish alone.")
        elif has_asked and (tool.effect == EFFECT_WRITE or tool.ends_run):
            _deny(call, "Read the user's answer first, and then call this if it is still right.")
        has_asked |= tool.built_in == BUILT_IN_ASK_USER


def _was_valid(call: Call) -> bool:
    error = call.result.failure.error if call.result else ""
    return not call.made.HasField("refusal") and error not in ("invalid_arguments", "cancelled")


def _deny(call: pb.Call, message: str) -> None:
    call.refusal.CopyFrom(pb.Failure(error="denied", message=message))


@functools.lru_cache(maxsize=1024)
def _formats(output: str) -> list[dict[str, object]]:
    schema = json.loads(grammar_safe(output) or output)
    constrained = {"name": "answer", "strict": True, "schema": schema}
    formats: list[dict[str, object]] = [{"type": "json_schema", "json_schema": constrained}]
    if is_object(output):  # JSON mode writes nothing else
        formats.append({"type": "json_object"})
    return formats
