"""Our own format: for each session a header, and then each event in protobuf's JSON mapping.

Version 2 adds a line for the bytes of each file. A session that needs none is written as version 1.
"""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from toolrail.payloads import storable
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.archives.documents import ArchiveError, Document, SessionLog, as_line
from toolrail_coordinator.core.versions import FORMAT

VERSION = 2

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def write(log: SessionLog) -> bytes:
    header = {"toolrail": 1, "session": log.id, "events": len(log.events)}
    if log.contents:
        header |= {"toolrail": 2, "files": len(log.contents)}
    events = (MessageToDict(each, preserving_proto_field_name=True) for each in log.events)
    lines = [as_line(header), *(as_line(each, sort_keys=True) for each in events)]
    for sha256, data in log.contents.items():
        lines.append(b'{"sha256":"%b","base64":"%b"}\n' % (sha256.encode(), base64.b64encode(data)))
    return b"".join(lines)


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and "toolrail" in value and "messages" not in value


def read(found: Sequence[Document]) -> Iterator[SessionLog]:
    rest = iter(found)
    for header in rest:
        session_id, count, files = _read_header(header)
        events = [_read_event(each) for each in islice(rest, min(count, len(found)))]
        if len(events) < count:
            raise ArchiveError(
                f"The file ends after {len(events)} of the {count} events of session {session_id}."
            )
        contents = dict(map(_read_content, islice(rest, min(files, len(found)))))
        yield SessionLog(session_id, events, contents)


def is_id(text: Any) -> bool:
    return isinstance(text, str) and bool(_UUID.fullmatch(text))


def _read_header(header: Document) -> tuple[str, int, int]:
    match header.value:
        case {"toolrail": int(version)} if version > VERSION:
            raise ArchiveError(f"The file's format is version {version}. Upgrade Toolrail.")
        case {"toolrail": 1, "session": str(name), "events": int(count)} if (
            is_id(name) and count > 0
        ):
            return name, count, 0
        case {"toolrail": 2, "session": str(name), "events": int(count), "files": int(files)} if (
            is_id(name) and count > 0 and files >= 0
        ):
            return name, count, files
    raise ArchiveError(f"Line {header.line} should be a session's header, and is not.")


def _read_event(document: Document) -> Event:
    if not isinstance(document.value, dict) or is_header(document.value):
        raise ArchiveError(f"Line {document.line} should be an event, and is not.")
    if isinstance(format := document.value.get("format"), int) and format > FORMAT:
        raise ArchiveError(
            f"Line {document.line} is an event of format {format}. Upgrade Toolrail."
        )
    try:
        return ParseDict(document.value, Event())
    except (ParseError, ValueError, TypeError, SystemError) as error:
        cause = storable(str(error)).partition("\n")[0][:300].rstrip(".")
        raise ArchiveError(f"Line {document.line} is not an event: {cause}.") from error


def _read_content(document: Document) -> tuple[str, bytes]:
    try:
        sha256, data = document.value["sha256"], base64.b64decode(document.value["base64"])
    except (LookupError, TypeError, ValueError) as error:
        raise ArchiveError(f"Line {document.line} should be a file's bytes, and is not.") from error
    if hashlib.sha256(data).hexdigest() != sha256:
        raise ArchiveError(f"The bytes on line {document.line} have been altered.")
    return sha256, data
