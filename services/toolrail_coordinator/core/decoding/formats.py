"""The markup in which models write calls. Whether a block is meant as a call is not decided here.

A block is a marker and then calls, or calls alone. Any marker may hold any spelling of a call:

    <tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>          Hermes
    <function=f><parameter=a>1</parameter></function>                    Qwen
    [TOOL_CALLS][{"name": "f", ...}]    [TOOL_CALLS]f[ARGS]{"a": 1}      Mistral
    <|python_tag|>{"name": "f", "parameters": {...}}    [f(a=1)]         Llama
    <function=f>{"a": 1}</function>                                      Llama

Each call's arguments come out as text, to be read like those of any other call.
"""

import re
from dataclasses import dataclass, field

from toolrail_coordinator.core.decoding.fragments import WrittenCall
from toolrail_coordinator.core.decoding.literals import Cursor, CutOffError, UnreadableError
from toolrail_coordinator.core.decoding.values import write

_CLOSINGS = {
    "<tool_call>": "</tool_call>",
    "<tool_calls>": "</tool_calls>",
    "<|python_start|>": "<|python_end|>",
    "<|python_tag|>": "",
    "[TOOL_CALLS]": "",
}
_FUNCTION, _END_OF_FUNCTION = "<function=", "</function>"
_NAME = r"[\w.-]{1,200}+"

MARKER = re.compile("|".join(map(re.escape, [*_CLOSINGS, _FUNCTION])))
UNMARKED = re.compile(rf"""\{{\s*+["']|\[\s*+(?:\{{\s*+["']|{_NAME}\()""")
LONE_CALL = re.compile(rf"{_NAME}\(")

_BODY = re.compile(rf"\s*+(?:[\[{{<`]|{_NAME}[ \t]*+[\[({{<\n]|[\w.-]*+\Z)")
_ANOTHER = re.compile(rf"\s*+[;,]?\s*+(?=\{{|{_FUNCTION})")
_END_OF_TURN = re.compile(r"\s*+(?:<\|(?:eom_id|eot_id|eot|im_end)\|>|</s>)")
_STRAY_CLOSING = re.compile(r"\s*+</tool_call>")  # the server took the opening tag
_NAMED = re.compile(_NAME)
_MISTRAL_ARGUMENTS = re.compile(r"(?:\[CALL_ID\]\w*+)?\s*+(?:\[ARGS\])?")
_KEYWORD = re.compile(r"(\w++)\s*+=")
_LAST_WORD = re.compile(r"\w*+\s*+\Z")
_TAG_NAME = re.compile(r"[^<>\n]*+")
_END_OF_VALUE = re.compile(rf"</parameter>|<parameter=|{_END_OF_FUNCTION}")
_FRAMED = re.compile(r"\A\r?\n|\r?\n\Z")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")


@dataclass(slots=True)
class Block:
    start: int
    end: int = 0
    calls: list[WrittenCall] = field(default_factory=list)
    is_marked: bool = False
    is_closed: bool = False
    """Whether a closing tag shows that the model finished it."""
    is_broken: bool = False
    has_shape: bool = True
    """Whether its first call, if that is JSON, has a name, arguments and nothing else."""


def read_block(text: str, start: int) -> Block:
    """If it cannot be read, its last call has the fault. A marker with no body has no calls."""
    marker = found[0] if (found := MARKER.match(text, start)) else ""
    block = Block(start, start + len(marker), is_marked=bool(marker))
    if marker and not _BODY.match(text, block.end) and not _closes_soon(text, block.end, marker):
        return block
    reader = _Reader(Cursor(text, start if marker == _FUNCTION else block.end), block)
    try:
        reader.read(marker)
    except UnreadableError as error:
        reader.give_up(marker, error)
    reader.cursor.match(_STRAY_CLOSING)
    reader.cursor.match(_END_OF_TURN)
    block.end = reader.cursor.at
    if faulty := next((call for call in block.calls if call.fault), None):
        faulty.markup = text[start : block.end]
    return block


def _closing(marker: str) -> str:
    return _END_OF_FUNCTION if marker == _FUNCTION else _CLOSINGS.get(marker, "")


def _closes_soon(text: str, at: int, marker: str) -> bool:
    return bool(_closing(marker)) and _closing(marker) in text[at : at + 500]


class _Reader:
    def __init__(self, cursor: Cursor, block: Block) -> None:
        self.cursor = cursor
        self._block = block

    def read(self, marker: str) -> None:
        cursor = self.cursor
        self._calls()
        while marker != _FUNCTION and cursor.match(_ANOTHER):
            self._calls()
        if closing := _CLOSINGS.get(marker):
            cursor.match(_END_OF_TURN)
            # The closing tag may be the server's stop word, which it does not send.
            self._block.is_closed = bool(cursor.peek())
            if self._block.is_closed and not cursor.text.startswith(marker, cursor.at):
                self._expect(closing)

    def give_up(self, marker: str, error: UnreadableError) -> None:
        """Nothing is read from the inside of broken markup: it may be an argument's text."""
        cursor, block, closing = self.cursor, self._block, _closing(marker)
        call, block.is_broken = block.calls[-1], True
        call.is_cut_off = isinstance(error, CutOffError)
        call.fault = f"The call could not be read: {error}."
        if marker:
            found = cursor.text.find(closing, cursor.at) if closing else -1
            cursor.at = len(cursor.text) if found < 0 else found + len(closing)

    def _calls(self) -> None:
        if self.cursor.peek() != "[":
            self._call()
            return
        before = len(self._block.calls)
        for _ in self.cursor.items("[", "]"):
            self._call()
        if len(self._block.calls) == before:
            self._block.calls.append(WrittenCall())
            raise UnreadableError("its list is empty")

    def _call(self) -> None:
        self._block.calls.append(call := WrittenCall())
        self._block.is_closed = False
        if self.cursor.peek() == "{":
            self._json(call)
        elif self.cursor.peek() == "<":
            self._function_tag(call)
        else:
            self._named(call)

    def _json(self, call: WrittenCall) -> None:
        try:
            self._members(call, is_outer=True)
        finally:
            if call is self._block.calls[0]:
                self._block.has_shape = bool(call.name and call.pieces and not call.fault)
        if not call.name:
            call.fault = 'The call has no "name".'

    def _members(self, call: WrittenCall, *, is_outer: bool) -> None:
        cursor = self.cursor
        for key in cursor.members():
            if key == "function" and is_outer and cursor.peek() == "{":
                self._members(call, is_outer=False)
            elif key in _ARGUMENT_KEYS and not call.pieces:
                call.pieces.append("")  # it has the shape of a call even if the rest is cut off
                call.pieces[0] = cursor.source()
            elif isinstance(value := cursor.value(), str) and key == "name" and not call.name:
                call.name = value
            elif key == "id" and isinstance(value, str):
                call.id = value
            elif key not in ("type", "id", "index"):
                call.fault = f'The call has {key[:100]!r} beside its "name" and "arguments".'

    def _named(self, call: WrittenCall) -> None:
        cursor = self.cursor
        if not (name := cursor.match(_NAMED)):
            cursor.fail("a call")
        if cursor.peek() in ("(", "[", "{"):  # otherwise it is any word, or a name cut short
            call.name = name[0]
        if cursor.peek() == "(":
            self._keywords(call)
            return
        cursor.match(_MISTRAL_ARGUMENTS)
        if cursor.peek() != "{":
            self._expect("[ARGS]")
        call.pieces.append(cursor.source())

    def _keywords(self, call: WrittenCall) -> None:
        pairs = []
        for _ in self.cursor.items("(", ")"):
            if keyword := self.cursor.match(_KEYWORD):
                pairs.append((keyword[1], self.cursor.source()))
            elif self.cursor.match(_LAST_WORD):
                self.cursor.cut_off()
            else:
                self.cursor.value()
                call.fault = "An argument has no name. Give each as name=value."
        call.pieces.append(_object(pairs))

    def _function_tag(self, call: WrittenCall) -> None:
        cursor = self.cursor
        call.name = self._tag(_FUNCTION)
        if cursor.peek() == "{":
            call.pieces.append(cursor.source())
            cursor.match(_END_OF_TURN)
            if not cursor.peek():
                return
        else:
            pairs = []
            while cursor.peek() and cursor.text.startswith("<p", cursor.at):
                pairs.append((self._tag("<parameter="), write(self._parameter_value())))
            call.pieces.append(_object(pairs))
        self._expect(_END_OF_FUNCTION)
        self._block.is_closed = True

    def _tag(self, opening: str) -> str:
        self._expect(opening)
        name = self.cursor.match(_TAG_NAME)
        self._expect(">")
        return name[0].strip() if name else ""

    def _parameter_value(self) -> str:
        """XML has no types, so this is a string until the schema says otherwise."""
        cursor = self.cursor
        if not (end := _END_OF_VALUE.search(cursor.text, cursor.at)):
            cursor.cut_off()
        value, cursor.at = cursor.text[cursor.at : end.start()], end.start()
        self._expect("</parameter>")
        return _FRAMED.sub("", value)

    def _expect(self, tag: str) -> None:
        cursor = self.cursor
        cursor.peek()
        ahead = cursor.text[cursor.at : cursor.at + len(tag)]
        if ahead == tag:
            cursor.at += len(tag)
        elif tag.startswith(ahead):
            cursor.cut_off()
        else:
            cursor.fail(f"`{tag}`")


def _object(pairs: list[tuple[str, str]]) -> str:
    """As text, so that a name given twice is still there to be refused."""
    return "{" + ",".join(f"{write(name)}:{source}" for name, source in pairs) + "}"
