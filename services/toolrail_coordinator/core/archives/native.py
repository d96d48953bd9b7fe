"""Our own format: for each session a header, and then each event in protobuf's JSON mapping."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from toolrail.payloads import storable
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.archives.documents import ArchiveError, Document, SessionLog, as_line

VERSION = 1

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def write(log: SessionLog) -> bytes:
    header = as_line({"toolrail": VERSION, "session": log.id, "events": len(log.events)})
    events = (MessageToDict(each, preserving_proto_field_name=True) for each in log.events)
    return b"".join([header, *(as_line(each, sort_keys=True) for each in events)])


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and "toolrail" in value and "messages" not in value


def read(found: Sequence[Document]) -> Iterator[SessionLog]:
    rest = iter(found)
    for header in rest:
        session_id, count = _read_header(header)
        events = [_read_event(each) for each in islice(rest, min(count, len(found)))]
        if len(events) < count:
            raise ArchiveError(
                f"The file ends after {len(events)} of the {count} events of session {session_id}."
            )
        yield SessionLog(session_id, events)


def is_id(text: Any) -> bool:
    return isinstance(text, str) and bool(_UUID.fullmatch(text))


def _read_header(header: Document) -> tuple[str, int]:
    match header.value:
        case {"toolrail": int(version)} if version > VERSION:
            raise ArchiveError(f"The file's format is version {version}. Upgrade Toolrail.")
        case {"toolrail": 1, "session": str(name), "events": int(count)} if (
            is_id(name) and count > 0
        ):
            return name, count
    raise ArchiveError(f"Line {header.line} should be a session's header, and is not.")


def _read_event(document: Document) -> Event:
    if not isinstance(document.value, dict) or is_header(document.value):
        raise ArchiveError(f"Line {document.line} should be an event, and is not.")
    try:
        return ParseDict(document.value, Event())
    except (ParseError, ValueError, TypeError, SystemError) as error:
        cause = storable(str(error)).partition("\n")[0][:300].rstrip(".")
        raise ArchiveError(f"Line {document.line} is not an event: {cause}.") from error
