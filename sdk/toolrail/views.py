"""Runs, calls and sessions as clients see them: read-only faces on the API's messages."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from google.protobuf.message import Message

from toolrail.v1 import coordinator_pb2, event_pb2
from toolrail.v1.file_pb2 import FileInfo


class RunStatus(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    STOPPED = "stopped"
    CANCELLED = "cancelled"
    FAILED = "failed"

    @classmethod
    def of(cls, status: event_pb2.RunStatus.ValueType) -> "RunStatus":
        return cls[event_pb2.RunStatus.Name(status).removeprefix("RUN_STATUS_")]

    @property
    def proto(self) -> event_pb2.RunStatus.ValueType:
        return event_pb2.RunStatus.Value(f"RUN_STATUS_{self.name}")


@dataclass(frozen=True, repr=False)
class Call:
    """One call. `proto` has the rest: every attempt's worker, times and traceback."""

    proto: coordinator_pb2.CallView

    @property
    def session_id(self) -> str:
        return self.proto.session_id

    @property
    def number(self) -> int:
        """Its place among the session's calls, from 1."""
        return self.proto.call.number

    @property
    def name(self) -> str:
        return self.proto.call.name

    @property
    def arguments(self) -> dict[str, Any]:
        """What the tool gets, except that a reference to more than 16 KiB stays a reference."""
        made = self.proto.call
        arguments: dict[str, Any] = json.loads(made.arguments)
        return arguments | {r.parameter: json.loads(r.value) for r in made.references if r.value}

    @property
    def sources(self) -> dict[str, str]:
        """Where each value that was passed by reference came from."""
        return {each.parameter: each.source for each in self.proto.call.references}

    @property
    def child_session_id(self) -> str | None:
        """For a call of a sub-agent, the session that it ran in."""
        return self.proto.child_session_id or None

    @property
    def result(self) -> str | None:
        """The text that the model read, if the call succeeded."""
        succeeded = self.proto.ended and not self.error
        return self.proto.attempts[-1].result if succeeded else None

    @property
    def files(self) -> list[FileInfo]:
        """The files in its result. A client's `download` takes the `id` of one."""
        return list(self.proto.attempts[-1].files) if self.proto.attempts else []

    @property
    def checkpoint(self) -> Any:
        """The last value that the tool gave `ctx.checkpoint`, or None."""
        return json.loads(self.proto.checkpoint or "null")

    @property
    def error(self) -> str | None:
        """The code of the failure that the model read, if the call failed."""
        return self.proto.failure.error or None

    @property
    def message(self) -> str | None:
        """The failure's message, or why the call waits for a person, or its question."""
        return self.proto.failure.message or self.proto.pending or None

    @property
    def is_question(self) -> bool:
        """Whether a person is to `answer` it, and not to `approve` it."""
        return self.proto.approval_request.is_question

    @property
    def expires(self) -> datetime | None:
        """When the request for approval lapses, if it does."""
        request = self.proto.approval_request
        return request.expire_time.ToDatetime(UTC) if request.HasField("expire_time") else None

    @property
    def feedback(self) -> event_pb2.FeedbackGiven | None:
        """The latest verdict on whether it was of the right tool."""
        return self.proto.feedback if self.proto.HasField("feedback") else None

    @property
    def duration(self) -> float | None:
        """Seconds that its last attempt ran for."""
        return duration(self.proto.attempts[-1]) if self.proto.attempts else None

    def __repr__(self) -> str:
        return f"<Call {self.number} {self.name} result={self.result!r} error={self.error!r}>"


@dataclass(frozen=True, repr=False)
class Run:
    """One run, as it stood when it was fetched."""

    proto: coordinator_pb2.RunView

    @property
    def id(self) -> str:
        return self.proto.id

    @property
    def session_id(self) -> str:
        return self.proto.session_id

    @property
    def status(self) -> RunStatus:
        return RunStatus.of(self.proto.status)

    @property
    def input(self) -> str:
        return self.proto.input

    @property
    def output(self) -> str:
        """The answer, as JSON text if it is typed. Until it completes, the model's last text."""
        return self.proto.output

    @property
    def reason(self) -> str | None:
        """Why it ended, unless it completed with the model's answer."""
        return self.proto.reason or None

    @property
    def steps(self) -> int:
        return self.proto.steps

    @property
    def usage(self) -> event_pb2.Usage:
        return self.proto.usage

    @property
    def calls(self) -> list[Call]:
        return [Call(call) for call in self.proto.calls]

    @property
    def files(self) -> list[FileInfo]:
        """The files in its calls' results, each once."""
        return list({file.id: file for call in self.calls for file in call.files}.values())

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for a person's approval or answer, those of sub-agents too."""
        calls = [*self.proto.calls, *self.proto.pending_below]
        return [Call(call) for call in calls if call.pending]

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status} output={self.output!r} reason={self.reason!r}>"


@dataclass(frozen=True)
class Session:
    """One session, as it stood when it was fetched."""

    proto: coordinator_pb2.GetSessionResponse

    @property
    def id(self) -> str:
        return self.proto.session.id

    @property
    def agent(self) -> str:
        return self.proto.session.agent

    @property
    def user(self) -> str | None:
        return self.proto.session.user or None

    @property
    def parent_id(self) -> str | None:
        """For a sub-agent's session, its parent's id."""
        return self.proto.session.parent_id or None

    @property
    def runs(self) -> list[Run]:
        return [Run(run) for run in self.proto.runs]

    @property
    def memory(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in sorted(self.proto.memory.items())}


def label(message: Message, field: str) -> str:
    """An enum's value in plain words, such as "half open". An unspecified one has none."""
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    assert enum, "the field is an enum"
    value = enum.values_by_number.get(getattr(message, field) or -1)
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return value.name.removeprefix(prefix).replace("_", " ").lower() if value else ""


def duration(outcome: event_pb2.Outcome) -> float | None:
    """Seconds that an attempt ran for, if its worker said."""
    if not outcome.HasField("start_time"):
        return None
    start, end = outcome.start_time, outcome.end_time
    return ((end.seconds - start.seconds) * 10**9 + end.nanos - start.nanos) / 1e9
