"""An OpenAI transcript as a session whose runs have all ended.

Each user message starts a run. A call with no result ends as `outcome_unknown`, since it may have
run. The log has no requests, because the transcript does not say what was sent.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from toolrail.instructions import instructions_in
from toolrail.payloads import is_storable, storable, to_json
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Agent
from toolrail_coordinator.core import endings
from toolrail_coordinator.core.archives.documents import ArchiveError, Document
from toolrail_coordinator.core.archives.originals import ABSENT, Fields, difference
from toolrail_coordinator.core.archives.to_transcript import system_message
from toolrail_coordinator.core.decoding.values import read_document
from toolrail_coordinator.core.messages import Replied, Result, Said
from toolrail_coordinator.core.runs import OUTCOME_UNKNOWN
from toolrail_coordinator.core.state import Session

_INSTRUCTING = ("system", "developer")
_OUR_DOUBT = re.compile(r'\{"error":"outcome_unknown","message":"([^"]*)","retryable":false\}')
_NO_RESULT = "The transcript has no result for this call, which may or may not have taken effect."


def transcripts(found: Sequence[Document]) -> Iterator[Document]:
    """Each as an object with `messages`, whichever way the file lists them."""
    if all(_is_message(each.value) for each in found):
        yield Document(found[0].line, {"messages": [each.value for each in found]})
        return
    for document in found:
        value = document.value
        is_several = isinstance(value, list) and value and not any(map(_is_message, value))
        for each in value if is_several else [value]:
            whole = {"messages": each} if isinstance(each, list) else each
            if not (isinstance(whole, dict) and isinstance(whole.get("messages"), list)):
                raise ArchiveError(
                    f"Line {document.line} holds neither an export of ours nor `messages`."
                )
            yield Document(document.line, whole)


def events_of(
    transcript: Document, agent: str, now: Timestamp, new_id: Callable[[], str]
) -> list[pb.Event]:
    messages = transcript.value["messages"]
    if not messages:
        raise ArchiveError(f"The transcript at line {transcript.line} has no messages.")
    builder = _Builder(agent, now, new_id)
    for place, message in enumerate(messages, 1):
        try:
            if not builder.takes_instructions(*messages[place - 1 : place + 1]):
                builder.add(message, is_first=place == 1)
        except ArchiveError as error:
            where = f"Message {place} of the transcript at line {transcript.line}"
            raise ArchiveError(f"{where} {error}") from None
    return builder.finish(
        {key: value for key, value in transcript.value.items() if key != "messages"}
    )


class _Builder:
    def __init__(self, agent: str, now: Timestamp, new_id: Callable[[], str]) -> None:
        self._agent, self._now, self._new_id = agent, now, new_id
        self._session, self._events = Session(""), list[pb.Event]()
        self._pin = pb.Event(agent_pinned=pb.AgentPinned(agent=Agent(name=agent)))
        self._unanswered: list[tuple[Any, pb.Call]] = []
        self._instructions: pb.AddedInstructions | None = None

    def takes_instructions(self, message: Any, following: Any = None) -> bool:
        """Whether the two are a run's added instructions and its input, just as we export them."""
        if self._instructions or not (_is_plainly_said(message) and _is_plainly_said(following)):
            return False
        self._instructions = instructions_in(message["content"])
        return self._instructions is not None

    def add(self, message: Any, *, is_first: bool) -> None:
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ("user", "assistant", "tool", *_INSTRUCTING):
            raise ArchiveError(f"has the role {role!r:.40}. Use system, user, assistant or tool.")
        text = _text(message.get("content"))
        if role == "tool":
            self._add_result(message, text)
            return
        self._close_step()
        if role in _INSTRUCTING and is_first:
            self._pin.agent_pinned.agent.instructions = text
            ours = system_message(self._pin.agent_pinned) if text else {"role": "", "content": ""}
            self._pin.original = difference(ours, message)
        elif role == "user":
            self._start_run(text, difference(Said(text).fields(), message))
        elif role == "assistant":
            self._add_reply(message, text)
        else:
            original = difference(Said(text).fields(), message)
            self._append(pb.Event(note_added=pb.NoteAdded(text=text), original=original))

    def finish(self, besides: Fields) -> list[pb.Event]:
        self._close_step()
        self._append(pb.Event(imported=pb.Imported(), original=difference({}, besides)))
        self._end_run()
        return self._events

    def _start_run(self, text: str, original: str) -> None:
        if self._events:
            self._end_run()
        started = pb.RunStarted(
            run_id=self._new_id(), agent=self._agent, input=text, instructions=self._instructions
        )
        self._instructions = None
        self._append(pb.Event(run_started=started, original=original))
        if len(self._events) == 1:
            self._append(self._pin)

    def _end_run(self) -> None:
        replies = self._session.run.replies
        if replies and not replies[-1].calls:
            self._append(endings.end(self._session, pb.RUN_STATUS_COMPLETED))
        else:
            reason = "The transcript has no answer to this input."
            self._append(endings.end(self._session, pb.RUN_STATUS_STOPPED, reason))

    def _add_reply(self, message: Fields, text: str) -> None:
        if message.get("function_call"):
            raise ArchiveError("has a `function_call`. Convert it to `tool_calls`.")
        if not isinstance(written := message.get("tool_calls") or [], list):
            raise ArchiveError("has `tool_calls` that are not a list.")
        reply, ids = pb.ModelReplied(text=text), set[str]()
        for each in written:
            call = _call(each, len(self._session.calls) + len(reply.calls) + 1)
            while not call.id or call.id in ids:
                call.id += f"_{call.number}"
            ids.add(call.id)
            reply.calls.append(call)
            self._unanswered.append((each.get("id"), call))
        original = difference(Replied(reply).fields(), message)
        self._append(pb.Event(model_replied=reply, original=original))

    def _add_result(self, message: Fields, text: str) -> None:
        call_id = message.get("tool_call_id")
        if not (found := next((each for each in self._unanswered if each[0] == call_id), None)):
            raise ArchiveError(
                f"answers {call_id!r:.100}, which is no open call of the reply before it."
            )
        self._unanswered.remove(found)
        outcome = pb.Outcome(ending=pb.ENDING_RETURNED, result=text)
        ended = pb.CallEnded(call=found[1].number, outcome=outcome)
        if doubt := _OUR_DOUBT.fullmatch(text):
            ended = pb.CallEnded(
                call=ended.call, failure=pb.Failure(error=OUTCOME_UNKNOWN, message=doubt[1])
            )
        original = difference(Result(found[1].id, ended).fields(), message)
        self._append(pb.Event(call_ended=ended, original=original))

    def _close_step(self) -> None:
        failure = pb.Failure(error=OUTCOME_UNKNOWN, message=_NO_RESULT)
        for _, call in self._unanswered:
            ended = pb.CallEnded(call=call.number, failure=failure)
            self._append(pb.Event(call_ended=ended, original=ABSENT))
        self._unanswered.clear()

    def _append(self, event: pb.Event) -> None:
        if not (self._events or event.HasField("run_started")):  # the assistant spoke first
            self._start_run("", ABSENT)
        event.number = len(self._events) + 1
        event.time.CopyFrom(self._now)
        self._session.apply(event)
        self._events.append(event)


def _is_plainly_said(message: Any) -> bool:
    text = message.get("content") if isinstance(message, dict) else None
    return isinstance(text, str) and is_storable(text) and message == Said(text).fields()


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and "messages" not in value


def _text(content: Any) -> str:
    """Of a list of parts, the text. The others, such as images, are kept only for export."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        if any(part.get("type") in ("tool_use", "tool_result") for part in content):
            raise ArchiveError("has its calls in Anthropic's form. Convert them to `tool_calls`.")
        return storable(
            "".join(part["text"] for part in content if isinstance(part.get("text"), str))
        )
    return (
        storable(content)
        if isinstance(content, str)
        else ""
        if content is None
        else to_json(content)
    )


def _call(written: Any, number: int) -> pb.Call:
    function = written.get("function") if isinstance(written, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ArchiveError("has a call with no `function.name`.")
    arguments = function.get("arguments")
    text = storable(arguments) if isinstance(arguments, str) else to_json(arguments)
    call = pb.Call(
        number=number, id=storable(str(written.get("id") or "")), name=storable(function["name"])
    )
    call.arguments, call.raw_arguments = (text, "") if holds_an_object(text) else ("{}", text)
    return call


def holds_an_object(arguments: str) -> bool:
    try:
        return isinstance(read_document(arguments), dict)
    except ValueError:
        return False
