"""From a reply as the model wrote it to calls that may run, and refusals. Nothing is guessed.

- A call in the text is reviewed like any other, after those that the server parsed. One that only
  echoes a parsed call is dropped.
- A call in the reasoning counts only if it ends the reasoning and the reply has nothing else.
- A call that is sent again under its id is dropped.
- Every repair is in the call's `repairs`. A name is never repaired.
"""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from toolrail.payloads import storable
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import EFFECT_WRITE, Tool
from toolrail_coordinator.core import effort, files, references
from toolrail_coordinator.core.decoding.arguments import read_arguments
from toolrail_coordinator.core.decoding.fragments import told_apart
from toolrail_coordinator.core.decoding.quoting import split_thinking
from toolrail_coordinator.core.decoding.text_calls import IN_DOUBT, calls_ending, calls_in_text
from toolrail_coordinator.core.decoding.values import write
from toolrail_coordinator.core.replies import CUT_OFF, REPLACEMENT, Reply, WrittenCall, check_calls
from toolrail_coordinator.core.sameness import are_same, keys_of
from toolrail_coordinator.core.schemas import compile_schema
from toolrail_coordinator.core.sources import SourceError
from toolrail_coordinator.core.state import Session

MAX_ARGUMENT_CHARACTERS = 16 * 2**20

_MOST_NAMES = 50
_MOST_REPAIRS = 50
_NO_NAME = "unnamed"
"""Servers refuse a history in which a call has an empty name."""

_TRUNCATED = "The call was cut off before its end, so it did not run. Call again, more briefly."
_TOO_LONG = f"The arguments are past the limit of {MAX_ARGUMENT_CHARACTERS // 2**20} MiB."
_NOT_TEXT = "The arguments hold half of a surrogate pair, which is not text."
_SENT_AGAIN = "dropped a repeat of the call under the same id"
_CALL_AGAIN = "Say what you are changing, then call again."

_Ids = dict[str, list[pb.Call]]
"""The ids that a reply has used, and the calls that may run which came with each."""


def read_reply(session: Session, reply: Reply) -> pb.ModelReplied:
    """A finished reply, as the log will hold it. Raises `ModelError` for too many calls."""
    effort.spend_on_reading(reply.size)
    replied = pb.ModelReplied(
        text=str(reply.text),
        reasoning=str(reply.reasoning),
        finish_reason=reply.finish_reason,
        usage=reply.usage,
        first_token_seconds=reply.first_token_seconds,
    )
    written = list(told_apart(reply.calls, session.tools))
    check_calls(len(written))
    calls = review(session, written, reply.finish_reason)
    if session.tools and (replied.text or replied.reasoning):
        found = _find_in_text(session, reply, replied)
        check_calls(len(calls) + len(found))
        _add_found(session, found, calls, replied)
    replied.calls.extend(calls)
    return replied


def review(session: Session, written: Sequence[WrittenCall], finish_reason: str) -> list[pb.Call]:
    """The calls that the server parsed out of a finished reply."""
    calls: list[pb.Call] = []
    ids: _Ids = {}
    is_unfinished, last = not finish_reason or finish_reason in CUT_OFF, len(written) - 1
    for place, each in enumerate(written):
        cut_off = is_unfinished and _may_be_cut_off(
            session.tools.get(each.name), each, finish_reason, is_last=place == last
        )
        call = review_call(session, each, len(calls), cut_off=cut_off)
        _add_once(session, each, call, calls, ids)
    return calls


def review_call(
    session: Session, written: WrittenCall, place: int, *, cut_off: bool = False
) -> pb.Call:
    """One call, at `place` (from 0) in the reply that would open the session's next step."""
    effort.spend_on_reading(size := written.size)
    if size > MAX_ARGUMENT_CHARACTERS:
        written = WrittenCall(written.id, written.name, fault=_TOO_LONG)
    arguments, tool = read_arguments(written), session.tools.get(written.name)
    call = pb.Call(
        number=len(session.calls) + place + 1,
        id=storable(written.id),
        name=storable(written.name) or _NO_NAME,
        arguments=arguments.text,
    )
    if cut_off or written.is_cut_off:
        _refuse(call, "truncated", _TRUNCATED)
    elif tool is None and (written.name or not written.fault):
        _refuse(call, "unknown_tool", no_such_tool(written.name[:100], session.tools))
    elif session.run.calls_used + place >= session.agent.max_calls:
        _refuse(call, "denied", f"The run has used all {session.agent.max_calls} of its calls.")
    elif arguments.is_cut_off:
        _refuse(call, "truncated", _TRUNCATED)
    elif tool is None or written.fault or arguments.fault:
        _refuse(call, "invalid_arguments", f"{written.fault or arguments.fault} {_CALL_AGAIN}")
    else:
        arguments.repairs += _fit(session, call, tool, arguments.value)
    if written.repairs or arguments.repairs:
        call.repairs.extend(islice((*written.repairs, *arguments.repairs), _MOST_REPAIRS))
    if written.markup or arguments.repairs or arguments.fault or arguments.is_cut_off:
        call.raw_arguments = storable(written.markup or written.arguments)
    return call


def _may_be_cut_off(tool: Tool | None, call: WrittenCall, reason: str, *, is_last: bool) -> bool:
    """Whether a call of an unfinished reply may be unfinished though its JSON looks whole."""
    text = call.arguments.strip()
    if is_last and (reason or not text):  # at the limit, some servers close the JSON themselves
        return True
    if tool is None or not compile_schema(tool.parameters).names:
        return False
    # Its real arguments may have been yet to come. An earlier read may have started already.
    return text == "{}" if is_last else not text and tool.effect == EFFECT_WRITE


def _find_in_text(session: Session, reply: Reply, replied: pb.ModelReplied) -> list[WrittenCall]:
    """The calls that the server did not parse. Their markup leaves `replied.text`."""
    text, tools, is_cut_off = replied.text, session.tools, reply.finish_reason in CUT_OFF
    thought, said_from = split_thinking(text)
    if text[said_from:].strip() or reply.calls or is_cut_off:
        source = "text"
        replied.text, found = calls_in_text(
            text, tools, is_cut_off=is_cut_off, may_answer_in_json=bool(session.agent.output)
        )
    else:
        source = "reasoning"
        if found := calls_ending(thought or replied.reasoning, tools):
            replied.text, replied.reasoning = "", replied.reasoning + thought
    for call in found:
        call.repairs[f"read the call from the {source}"] = None
        if (
            reply.text.was_altered or reply.reasoning.was_altered
        ) and REPLACEMENT in call.arguments:
            call.fault = call.fault or _NOT_TEXT
    if found:
        replied.repairs.append(f"found calls in the {source}")
    return found


def _add_found(
    session: Session, found: list[WrittenCall], calls: list[pb.Call], replied: pb.ModelReplied
) -> None:
    """Adds to the parsed `calls` those that are not their echoes."""
    parsed = list(calls)
    ids: _Ids = {call.id: [] for call in calls}
    for written in found:
        call = review_call(session, written, len(calls))
        if namesakes := [each for each in parsed if each.name == call.name]:
            tool = session.tools.get(call.name)
            if tool is None or any(are_same(tool, call, each) for each in namesakes):
                replied.repairs.append(f"dropped an echo of a call to {call.name[:100]}")
                continue
            # It may be a second call, or a draft of the one that the server parsed.
            call = review_call(session, replace(written, fault=IN_DOUBT), len(calls))
        _add_once(session, written, call, calls, ids)


def _add_once(
    session: Session, written: WrittenCall, call: pb.Call, calls: list[pb.Call], ids: _Ids
) -> None:
    """Adds the call, unless it repeats an earlier one's id, and its arguments or only its name."""
    may_run = not call.HasField("refusal")
    for earlier in ids.get(call.id, ()) if may_run else ():
        is_bare_name = earlier.name == call.name and not written.pieces
        if is_bare_name or are_same(session.tools[call.name], earlier, call):
            if _SENT_AGAIN not in earlier.repairs:
                earlier.repairs.append(_SENT_AGAIN)
            return
    sent_id = call.id
    _give_id(call, ids)
    calls.append(call)
    if may_run and sent_id:
        ids[sent_id].append(call)


def _fit(session: Session, call: pb.Call, tool: Tool, arguments: dict[str, Any]) -> list[str]:
    """Holds the call to the tool's schema. Returns the conversions that made it fit."""
    try:
        values = references.resolve(session, tool, arguments, call) if tool.by_reference else {}
    except SourceError as error:
        _refuse(call, "invalid_arguments", f"{error} {_CALL_AGAIN}")
        return []
    fit = compile_schema(tool.parameters).fit(arguments | values if values else arguments)
    if faults := files.faults(session, tool, fit.value, fit.faults):
        _refuse(call, "invalid_arguments", f"{faults} {_CALL_AGAIN}")
        return []
    if fit.repairs:
        call.arguments = write(fit.value | {name: arguments[name] for name in values})
    if tool.keys:
        call.keys.extend(keys_of(tool, fit.value, session.user))
    return fit.repairs


def _refuse(call: pb.Call, error: str, message: str) -> None:
    call.refusal.error, call.refusal.message = error, storable(message)


def no_such_tool(name: str, tools: Collection[str]) -> str:
    by_lower = {each.lower(): each for each in tools}
    nearest = [by_lower[each] for each in difflib.get_close_matches(name.lower(), by_lower)]
    others = list(islice((each for each in tools if each not in nearest), _MOST_NAMES))
    sentences = [f"No tool is named {name!r}."]
    if nearest:
        sentences.append(f"The nearest: {', '.join(nearest)}.")
    if others or not nearest:
        sentences.append(f"The {'others' if nearest else 'tools'}: {', '.join(others) or 'none'}.")
    return " ".join(sentences)


def _give_id(call: pb.Call, taken: _Ids) -> None:
    if not call.id or call.id in taken:
        call.repairs.append("replaced a repeated id" if call.id else "gave it an id")
        call.id = f"toolrail_{call.number}"
    while call.id in taken:  # a model may imitate the ids that it has seen
        call.id += "_"
    taken[call.id] = []
