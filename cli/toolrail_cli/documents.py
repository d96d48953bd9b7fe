"""What `--json` prints."""

from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from toolrail.v1.coordinator_pb2 import SessionSummary
from toolrail.views import Call, Run, RunStatus, Session

Document = dict[str, Any]


def message(proto: Message) -> Document:
    """As protobuf's own JSON mapping has it, with the field names of the .proto files."""
    return MessageToDict(
        proto, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def summary(session: SessionSummary) -> Document:
    return message(session) | {"status": RunStatus.of(session.status)}


def session(session: Session) -> Document:
    return summary(session.proto.session) | {
        "runs": [run(each) for each in session.runs],
        "memory": session.memory,
    }


def run(run: Run) -> Document:
    return {
        "id": run.id,
        "session_id": run.session_id,
        "status": run.status,
        "input": run.input,
        "output": run.output,
        "reason": run.reason,
        "steps": run.steps,
        "usage": {
            field.name: getattr(run.usage, field.name) for field in run.usage.DESCRIPTOR.fields
        },
        "calls": [call(each) for each in run.calls],
        "pending": [call(each) for each in run.pending],
    }


def call(call: Call) -> Document:
    proto = call.proto
    return {
        "session_id": call.session_id,
        "number": call.number,
        "name": call.name,
        "arguments": call.arguments,
        "result": call.result,
        "error": call.error,
        "message": call.message,
        "duration": call.duration,
        "sources": call.sources,
        "child_session_id": call.child_session_id,
        "repairs": list(proto.call.repairs),
        "is_pending": bool(proto.pending),
        "is_question": call.is_question,
        "expires": call.expires.isoformat() if call.expires else None,
        "checks": [message(each) for each in proto.checks],
        "attempts": [message(each) for each in proto.attempts],
        "late_outcomes": [message(each) for each in proto.late_outcomes],
        "approval": message(proto.approval) if proto.HasField("approval") else None,
        "resolution": message(proto.resolution) if proto.HasField("resolution") else None,
        "feedback": message(call.feedback) if call.feedback else None,
    }
