"""Which files a call may be given: those that the session's log names, and no others."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

from toolrail.files import PATTERN, REFERENCE, excess
from toolrail.schemas import subschemas
from toolrail.v1.catalog_pb2 import Tool
from toolrail.v1.event_pb2 import Event
from toolrail.v1.file_pb2 import FileInfo
from toolrail_coordinator.core.decoding.values import write
from toolrail_coordinator.core.schemas import Schema
from toolrail_coordinator.core.state import Session

_MOST_LISTED = 20


def named_in(session: Session, text: str) -> list[FileInfo]:
    """The session's files whose references are in the text."""
    if not session.files:
        return []
    ids = dict.fromkeys(REFERENCE.findall(text))
    return [session.files[each] for each in ids if each in session.files]


def taken_by(session: Session, tool: Tool, arguments: str) -> list[FileInfo]:
    if not (session.files and PATTERN in tool.parameters):
        return []
    # Written again, since JSON may spell a reference with escapes.
    return named_in(session, json.dumps(json.loads(arguments)) if "\\u" in arguments else arguments)


def faults(session: Session, tool: Tool, arguments: Any, against_schema: str) -> str:
    """The faults of the arguments against the schema, and then against the session's files."""
    if PATTERN not in tool.parameters:
        return against_schema
    named = named_in(session, write(arguments))
    if too_much := excess(named):
        return f"The arguments name {too_much}. Give fewer."
    found = against_schema or _strangers(tool, arguments, named)
    return found and f"{found} {_listing(session)}"


def in_log(events: Iterable[Event]) -> list[FileInfo]:
    """A session's files, from its log."""
    holders = (h for each in events for h in (each.run_started.parent, each.call_ended.outcome))
    return [file for holder in holders for file in holder.files]


def _strangers(tool: Tool, arguments: Any, named: list[FileInfo]) -> str:
    """Only the schema knows which strings are references, so it is narrowed to the valid ones."""
    schema = json.loads(tool.parameters)
    for each in subschemas(schema):
        if each.get("pattern") == PATTERN:
            each["enum"] = [file.id for file in named]
    is_valid = Schema(json.dumps(schema)).accepts(arguments)
    return "" if is_valid else "The arguments name a file that this session does not have."


def _listing(session: Session) -> str:
    if not session.files:
        return "This session has no files yet."
    newest = islice(reversed(session.files.values()), _MOST_LISTED)
    listed = ", ".join(f"{each.id} ({each.name or each.media_type})" for each in newest)
    return f"The valid references, newest first: {listed}."
