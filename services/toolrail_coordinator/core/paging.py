"""`read_result`: a page of a result, a part of it, or the places where it holds some text."""

import json
import re
from collections.abc import Iterator

from toolrail.payloads import storable
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.decoding.values import write_document
from toolrail_coordinator.core.messages import text_of
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.sources import SourceError, locate
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.tokens import estimate, fitting

_HEADER_TOKENS = 100
_AROUND = 120
"""Characters shown on each side of a match."""


def read(session: Session, call: Call) -> pb.Outcome:
    asked = json.loads(call.made.arguments)
    source, offset = asked.get("source", ""), int(asked.get("offset", 0))
    reads = sum(each.tool.name == session.reader for each in session.run.step)
    tokens = max(session.result_tokens // max(reads, 1) - _HEADER_TOKENS, 50)
    try:
        if search := asked.get("search"):
            texts = iter([(source, _text(session, source))]) if source else _every_result(session)
            result = _search(texts, search, offset if source else 0, tokens)
        else:
            result = _page(source, _text(session, source), offset, tokens)
    except SourceError as error:
        return pb.Outcome(
            ending=pb.ENDING_REFUSED, error="invalid_arguments", cause=storable(str(error))
        )
    return pb.Outcome(ending=pb.ENDING_RETURNED, result=storable(result))


def _text(session: Session, name: str) -> str:
    source = locate(name, _earlier_calls(session), memory={})
    if not source.path:
        return source.text
    return value if isinstance(value := source.value(), str) else write_document(value)


def _earlier_calls(session: Session) -> list[Call]:
    return session.calls[: len(session.calls) - len(session.run.step)]


def _every_result(session: Session) -> Iterator[tuple[str, str]]:
    for call in _earlier_calls(session):
        if call.result and call.tool.name != session.reader:
            yield f"r{call.number}", text_of(call.result)


def _page(name: str, text: str, offset: int, tokens: int) -> str:
    if offset > len(text):
        raise SourceError(f"The offset is past the end: it has {len(text)} characters.")
    rest = storable(text[offset : offset + 4 * tokens])
    end = min(offset + fitting(rest, tokens), len(text))
    if not offset and end == len(text):
        return text
    more = f"Read on with offset {end}." if end < len(text) else "That is the end."
    # Last, so that if the page is itself truncated, it does not say to skip what was cut.
    return f"[{name[:100]}, from character {offset} of {len(text)}]\n{text[offset:end]}\n[{more}]"


def _search(texts: Iterator[tuple[str, str]], search: str, offset: int, tokens: int) -> str:
    pattern, lines = re.compile(re.escape(search), re.IGNORECASE), list[str]()
    for name, text in texts:
        at = offset
        while found := pattern.search(text, at):
            start, at = max(found.start() - _AROUND, 0), found.end() + _AROUND // 2
            line = f"[{name[:100]}, offset {start}] {text[start : found.end() + _AROUND]}"
            tokens -= estimate(storable(line).encode())
            if tokens < 0 and lines:
                lines.append(f"[There are more, from {name[:100]} at offset {found.start()}.]")
                return "\n".join(lines)
            lines.append(line)
    return "\n".join(lines) or "Nothing matches."
