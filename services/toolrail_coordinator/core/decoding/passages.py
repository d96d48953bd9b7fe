"""Finding the markup in a text that could be calls, in linear time.

Quoted and thought markup is passed over. So is markup inside other markup, which is an argument's
text. Without a marker, JSON or Python is a call only if it starts a line and names a likely tool.
"""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass

from toolrail_coordinator.core.decoding.formats import (
    LONE_CALL,
    MARKER,
    UNMARKED,
    Block,
    read_block,
)
from toolrail_coordinator.core.decoding.fragments import WrittenCall
from toolrail_coordinator.core.decoding.quoting import END_OF_THINKING, PAIRED, QUOTING, Quotations

_LANDMARK = re.compile(
    rf"{QUOTING}|(?P<thought>{END_OF_THINKING})|(?P<marked>{MARKER.pattern})"
    rf"|(?:^|(?<={END_OF_THINKING})) {{0,3}}(?P<unmarked>{UNMARKED.pattern})"
    rf"|\A\s*+(?P<lone>{LONE_CALL.pattern})|{PAIRED}",
    re.MULTILINE,
)
_HINT = re.compile(rf"{MARKER.pattern}|{UNMARKED.pattern}")
_SPACE = re.compile(r"\s*+")
_STOP = r"[ \t]*+[.,;\u3002]?"
_GAP = re.compile(rf"{_STOP}\s*+")
_END_OF_LINE = re.compile(rf"{_STOP}[ \t\r]*+$", re.MULTILINE)
_NEARBY = 200
"""How many characters around markup are looked at."""


@dataclass(slots=True)
class Passage:
    """Blocks with only white space or a stop between them, and the words on either side."""

    blocks: list[Block]
    lead: str
    """The last line of words before it."""
    starts_line: bool
    next: str
    """The first character of the words after it."""
    ends_line: bool
    ends_text: bool
    may_be_quoted: bool = False
    """Whether a quotation was opened before it and never closed."""

    @property
    def calls(self) -> list[WrittenCall]:
        return [call for block in self.blocks for call in block.calls]


def find_passages(text: str, tools: Collection[str]) -> list[Passage]:
    has_bracket = "<" in text or "[" in text or "{" in text  # far quicker than any pattern
    if not ((has_bracket and _HINT.search(text)) or LONE_CALL.match(text.lstrip())):
        return []
    found: list[Passage] = []
    quotations = Quotations(text)
    at = said_from = 0
    while landmark := _LANDMARK.search(text, at):
        kind, at = landmark.lastgroup, landmark.end()
        if kind in ("marked", "unmarked", "lone"):
            block = read_block(text, landmark.start(kind))
            if _holds_calls(block, text, tools) and (kind != "lone" or _is_known(block, tools)):
                found.append(_passage(block, text, tools, said_from))
                found[-1].may_be_quoted = quotations.may_be_open
                block = found[-1].blocks[-1]
            at = max(at, block.end)
            continue
        if kind == "thought":
            found, quotations = [], Quotations(text)
        elif kind in ("mark", "element"):
            _drop_from(quotations.pair(landmark), found)
        else:
            at = quotations.skip(landmark)
        if text.endswith(END_OF_THINKING, 0, at):
            said_from = at
    return found


def _drop_from(start: int | None, found: list[Passage]) -> None:
    while start is not None and found and found[-1].blocks[0].start > start:
        found.pop()


def _passage(first: Block, text: str, tools: Collection[str], said_from: int) -> Passage:
    blocks = [first]
    while _HINT.match(text, at := _after(_GAP, text, blocks[-1].end)):
        if not _holds_calls(block := read_block(text, at), text, tools):
            break
        blocks.append(block)
    before = text[max(said_from, first.start - _NEARBY) : first.start]
    words_from = _after(_SPACE, text, blocks[-1].end)
    return Passage(
        blocks,
        lead=before.rstrip().rpartition("\n")[2].lstrip(),
        starts_line=not before.rpartition("\n")[2].strip(),
        next=text[words_from : words_from + 1],
        ends_line=bool(_END_OF_LINE.match(text, blocks[-1].end)),
        ends_text=at == len(text),
    )


def _holds_calls(block: Block, text: str, tools: Collection[str]) -> bool:
    if block.is_marked or not block.has_shape:
        return block.is_marked and bool(block.calls)
    if not block.is_broken:
        return _is_known(block, tools) or all(_is_likely(call, tools) for call in block.calls)
    if _is_known(block, tools) and text[-_NEARBY:].rstrip().endswith(("]", "}", ")")):
        block.end = len(text)  # it has no closing tag to say where else it ends
        block.calls[-1].markup = text[block.start :]
    return _is_known(block, tools) and block.end == len(text)


def _is_known(block: Block, tools: Collection[str]) -> bool:
    return any(call.name in tools for call in block.calls)


def _is_likely(call: WrittenCall, tools: Collection[str]) -> bool:
    """An invented tool, as against an answer about something that has a name and parameters."""
    if call.fault or not re.fullmatch(r"[\w.-]{1,64}", call.name):
        return False
    return "_" in call.name or bool(difflib.get_close_matches(call.name, tools, 1, cutoff=0.8))


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at
