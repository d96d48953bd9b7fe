"""The parts of a reply's text that are shown or thought, and not said. Nothing in them runs.

They are Markdown's fences, inline code, indented code and block quotes, and a few tags. One that
is never closed reaches the end of the text, except for a stray backtick.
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

QUOTING = (
    r"(?P<fence>^[ \t]*+(?:`{3,}+(?=[^`\n]*+$)|~{3,}+|\"{3}(?=[ \t\r]*+$)))"
    r"|(?P<lines>^ {0,3}>.*+(?:\n[ \t\r]*+\S.*+)*+|^(?: {4}|\t).*+)"
    r"|(?P<ticks>`++)"
    rf"|(?P<tag>{'|'.join(map(re.escape, _TAGS))})"
)
"""The start of any quotation, for a pattern with `re.MULTILINE`."""

END_OF_THINKING = "</think>"
"""Some chat templates open the thinking themselves, so the reply has only this."""

_THINKING = re.compile(rf"\s*+({'|'.join(map(re.escape, _THINKING_TAGS))})")
_ON_A_LINES_EDGE = re.compile(rf"^{END_OF_THINKING}|{END_OF_THINKING}[ \t\r]*+$", re.MULTILINE)
_CLOSING_FENCE = re.compile(r"^[ \t]*+(`{3,}+|~{3,}+|\"{3})[ \t\r]*+$", re.MULTILINE)
_TICKS_OR_GAP = re.compile(r"`++|\n[ \t\r]*+\n")


def end_of_quotation(text: str, opening: re.Match[str]) -> int:
    """`opening` is a match of `QUOTING`."""
    match opening.lastgroup:
        case "fence":
            fence, closings = opening[0].strip(), _CLOSING_FENCE.finditer(text, opening.end())
            return next((each.end() for each in closings if each[1].startswith(fence)), len(text))
        case "ticks":
            return _end_of_code(text, opening)
        case "tag":
            found = text.find(closing := _TAGS[opening[0]], opening.end())
            return len(text) if found < 0 else found + len(closing)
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
