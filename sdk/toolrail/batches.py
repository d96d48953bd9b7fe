"""Batches as a caller sends and sees them."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from toolrail import forms
from toolrail.errors import RequestError
from toolrail.requesting import as_context, as_json, check_text, invalid, tool_names
from toolrail.v1.batch_pb2 import UNTIL_ENDED, Form, ListToolsRequest, Scope
from toolrail.v1.coordinator_pb2 import ExecuteCallsRequest
from toolrail.views import Run, RunStatus

FormName = Literal["openai", "responses", "anthropic"]


class ExecuteOptions(TypedDict, total=False):
    """`execute` says what each means."""

    agent: str | None
    tools: Sequence[str] | None
    conversation: str | None
    session_id: str | None
    user: str | None
    context: Mapping[str, Any] | None
    request_id: str | None
    wait_for_people: bool


@dataclass(frozen=True, repr=False)
class Batch(Run):
    """A run whose one step is the caller's calls."""

    form: Form.ValueType

    @property
    def results(self) -> list[dict[str, Any]]:
        """One for each call, in the calls' order and form. A failure is a result too."""
        if self.status in (RunStatus.WAITING, RunStatus.RUNNING):
            names = ", ".join(dict.fromkeys(call.name for call in self.pending))
            raise RequestError(
                "FAILED_PRECONDITION",
                f"The batch in session {self.session_id} has no results yet: {names or 'a call'} "
                "waits for a person. Approve or deny `batch.pending`, and then call "
                "`client.finish(batch)`. Or pass `wait_for_people=True`.",
            )
        return [forms.result(self.form, call) for call in self.proto.calls]

    def __repr__(self) -> str:
        return f"<Batch {self.id} {self.status} calls={self.calls!r}>"


def list_request(form: str, agent: str | None, tools: Sequence[str] | None) -> ListToolsRequest:
    if form not in forms.FORMS:
        raise invalid(f"`form` must be one of {', '.join(map(repr, forms.FORMS))}.")
    return ListToolsRequest(scope=scope(agent, tools), form=forms.FORMS[form])


def execute_request(
    calls: object,
    *,
    agent: str | None = None,
    tools: Sequence[str] | None = None,
    conversation: str | None = None,
    session_id: str | None = None,
    user: str | None = None,
    context: Mapping[str, Any] | None = None,
    request_id: str | None = None,
    wait_for_people: bool = False,
) -> ExecuteCallsRequest:
    check_text(user=user or "", request_id=request_id or "", conversation=conversation or "")
    return ExecuteCallsRequest(
        calls=as_json("`calls`", _plain(calls)),
        scope=scope(agent, tools),
        conversation=conversation,
        session_id=session_id,
        user=user,
        context=as_context(context),
        request_id=request_id or uuid.uuid4().hex,
        until=UNTIL_ENDED if wait_for_people else None,
        without_results=True,
    )


def scope(agent: str | None, tools: Sequence[str] | None) -> Scope:
    check_text(agent=agent or "")
    names = None if tools is None else tool_names(tools).names
    if tools is not None and not names:  # beside an agent, the request would read as all of them
        raise invalid("`tools` is empty, so nothing could be called. Name at least one.")
    return Scope(agent=agent, tools=names)


def _plain(value: object) -> object:
    """The SDKs' own objects build their serializers on first use, which only `model_dump` does."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    dump = getattr(value, "model_dump", None)
    return dump(warnings=False) if dump else value
