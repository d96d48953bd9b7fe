"""The parts of a reply's text that are shown or thought, and not said. Nothing in them runs.

Markdown's fences, inline code, indented code and block quotes, and a few tags, are passed over
whole. A fence that is never closed reaches the end of the text, as does a tag that starts a line.
Quotation marks and other tags are paired as they come, since markup has its own marks inside it.
"""

import re

_THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",
}
_TAGS = _THINKING_TAGS | {
    "<!--": "-->",
    "<tool_response>": "</tool_response>",
    **{f"<{tag}{end}": f"</{tag}>" for tag in ("pre", "code", "blockquote") for end in "> "},
}
_MARKS = {mark: mark for mark in ('"' * 3, "'" * 3, '"', "'")} | {
    "\u201c": "\u201d",
    "\u2018": "\u2019",
    "\u00ab": "\u00bb",
    "\u300c": "\u300d",
    "\u300e": "\u300f",
}
_APOSTROPHE = r"(?<=\w)['\u2019]\w"
_BEFORE_AN_OPENING = " \t\r\n([{:=*_\uff1a"
_WRAPS_A_CALL = re.compile("call|tool|function|action|invoke|response|answer", re.IGNORECASE)

QUOTING = (
    r"(?P<fence>^[ \t]*+(?:`{3,}+(?=[^`\n]*+$)|~{3,}+))"
    r"|(?P<lines>^ {0,3}(?:(?:[-*+]|\d{1,9}[.)]) ++)*+>.*+(?:\n[ \t\r]*+\S.*+)*+"
    r"|^(?: {4}|\t).*+)"
    r"|(?P<ticks>`++)"
    rf"|(?P<tag>{'|'.join(map(re.escape, _TAGS))})"
)
"""The start of any quotation, for a pattern with `re.MULTILINE`."""

PAIRED = (
    rf"(?P<mark>(?!{_APOSTROPHE})(?:{'|'.join([*_MARKS, *_MARKS.values()])}))"
    r"|(?P<element></?[A-Za-z][\w:-]{0,40}+(?: [^<>\n]{0,200}+)?>)"
)
"""A quotation mark or a tag, which may open a quotation or close one."""

END_OF_THINKING = "</think>"
"""Some chat templates open the thinking themselves, so the reply has only this."""

_THINKING = re.compile(rf"\s*+({'|'.join(map(re.escape, _THINKING_TAGS))})")
_ON_A_LINES_EDGE = re.compile(rf"^{END_OF_THINKING}|{END_OF_THINKING}[ \t\r]*+$", re.MULTILINE)
_CLOSING_FENCE = re.compile(r"^[ \t]*+(`{3,}+|~{3,}+)[ \t\r]*+$", re.MULTILINE)
_TICKS_OR_GAP = re.compile(r"`++|\n[ \t\r]*+\n")


class Quotations:
    """Follows the quotations of one text, from its start."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._open: dict[str, int] = {}
        """Where each open one began, by what would close it."""
        self._never_closed: set[str] = set()

    @property
    def may_be_open(self) -> bool:
        """Any other tag that is left open says nothing: `<br>` and `List<int>` are common."""
        return bool(self._never_closed) or any(mark in self._open for mark in _MARKS.values())

    def skip(self, opening: re.Match[str]) -> int:
        """Where the quotation ends that a match of `QUOTING` begins."""
        text = self._text
        match opening.lastgroup:
            case "fence":
                fence, closings = opening[0].strip(), _CLOSING_FENCE.finditer(text, opening.end())
                return next((e.end() for e in closings if e[1].startswith(fence)), len(text))
            case "ticks":
                return _end_of_code(text, opening)
            case "tag":
                return self._end_of_tag(opening)
        return opening.end()

    def pair(self, found: re.Match[str]) -> int | None:
        """Where the quotation began that a match of `PAIRED` closes, if it closes one."""
        mark, at = found[0], found.start()
        if mark in self._open:
            return self._open.pop(mark)
        if mark in _MARKS:
            if _MARKS[mark] != mark or self._text[at - 1 : at] in _BEFORE_AN_OPENING:
                self._open.setdefault(_MARKS[mark], at)
        elif mark[1:2].isalpha() and not _WRAPS_A_CALL.search(name := mark[1:-1].split()[0]):
            self._open[f"</{name}>"] = at
        return None

    def _end_of_tag(self, opening: re.Match[str]) -> int:
        text, closing = self._text, _TAGS[opening[0]]
        if closing not in self._never_closed and (found := text.find(closing, opening.end())) >= 0:
            return found + len(closing)
        if not text[max(opening.start() - 4, 0) : opening.start()].rpartition("\n")[2].strip():
            return len(text)
        self._never_closed.add(closing)  # a sentence may only have named it
        return opening.end()


def split_thinking(text: str) -> tuple[str, int]:
    """The last of the thoughts that open a text, and where the rest begins."""
    thought, at = "", 0
    if text.rstrip().endswith(END_OF_THINKING) and not _THINKING.match(text):
        return text.rpartition(END_OF_THINKING)[0], len(text)
    while opening := _THINKING.match(text, at):
        closing = _THINKING_TAGS[opening[1]]
        if (found := text.find(closing, opening.end())) < 0:
            return text[opening.end() :], len(text)
        thought, at = text[opening.end() : found], found + len(closing)
    return thought, at


def end_of_thinking(text: str) -> int:
    """Where the thinking that opens a text ends, with or without its opening tag."""
    if at := split_thinking(text)[1]:
        return at
    closing = _ON_A_LINES_EDGE.search(text) if END_OF_THINKING in text else None
    return closing.end() if closing else 0


def _end_of_code(text: str, opening: re.Match[str]) -> int:
    is_fence = len(opening[0]) >= 3  # one that a model opened in the middle of a line
    for each in _TICKS_OR_GAP.finditer(text, opening.end()):
        if each[0] == opening[0]:
            return each.end()
        if each[0][0] == "\n" and not is_fence:
            break
    return len(text) if is_fence else opening.end()
