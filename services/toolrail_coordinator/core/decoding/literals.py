"""Reading values that are JSON or nearly so. Nothing is evaluated.

Beyond JSON it reads only what has one meaning: Python's quotes, escapes, constants and tuples,
keys without quotes, a trailing comma, and raw control characters in a string. It never supplies
a missing quote, comma or bracket. A cursor only moves forward, so reading takes linear time.
"""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from toolrail.payloads import is_storable
from toolrail_coordinator.core.decoding import values

_PYTHON = "read Python syntax as JSON"

_SPACE = re.compile(r"[ \t\r\n]*")
_WORD = re.compile(r"[\w+.-]+")
_BARE_KEY = re.compile(r"[^\W\d]\w*")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<fraction>(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)")
_NUMBER_SO_FAR = re.compile(r"-|-?[0-9]+(?:\.|(?:\.[0-9]+)?[eE][+-]?)")
_NOT_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)", re.IGNORECASE)
_CONSTANTS = {"true": True, "false": False, "null": None}
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}

_QUOTE = re.compile("\"\"\"|'''|\"|'")
_UNTIL = {
    quote: re.compile(rf"((?:[^\\{quote[0]}]++|\\.|(?!{quote}){quote[0]})*+){quote}", re.DOTALL)
    for quote in ('"""', "'''", '"', "'")
}
_CONTROL = re.compile(r"[\x00-\x1f]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPED = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))


class UnreadableError(ValueError):
    """The text is not a value. The message is a clause for the model."""


class CutOffError(UnreadableError):
    """The text is the start of a value, and no more."""


class Cursor:
    """A place in a text. After an `UnreadableError`, `at` is as far as it got."""

    def __init__(self, text: str, at: int = 0, *, depth: int = 0) -> None:
        self.text = text
        self.at = at
        self.repairs: dict[str, None] = {}
        self.fault = ""
        """The first value whose end was clear but which we do not take, such as NaN."""
        self._depth = depth

    def peek(self) -> str:
        """The next character after any white space, or nothing at the end."""
        self.match(_SPACE)
        return self.text[self.at : self.at + 1]

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def take(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self.at += 1
        return found

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            self.fail(f"`{mark}`")

    def fail(self, expected: str) -> NoReturn:
        if not self.peek():
            self.cut_off()
        raise UnreadableError(f"expected {expected} at {self.text[self.at : self.at + 20]!r}")

    def cut_off(self) -> NoReturn:
        self.at = len(self.text)
        raise CutOffError("it stops before its end")

    def value(self) -> Any:
        match self.peek():
            case "{":
                pairs = [(key, self.value()) for key in self.members()]
                return self._checked(values.unique_keys, pairs)
            case "[":
                return [self.value() for _ in self.items("[", "]")]
            case "(":
                return self._tuple()
            case '"' | "'":
                return self._string()
        return self._word()

    def source(self) -> str:
        """The next value, as it is written."""
        self.peek()
        start = self.at
        self.value()
        return self.text[start : self.at]

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each item of a list, for the caller to read it."""
        self.expect(opening)
        self._depth += 1
        if self._depth > values.MAX_DEPTH:
            raise UnreadableError(f"it is nested more than {values.MAX_DEPTH} levels deep")
        while not self.take(closing):
            yield
            if not self.take(","):
                self.expect(closing)
                break
            if self.peek() == closing:
                self.repairs["dropped a trailing comma"] = None
        self._depth -= 1

    def members(self) -> Iterator[str]:
        """Gives each key of an object, for the caller to read its value."""
        for _ in self.items("{", "}"):
            key = self._key()
            self.expect(":")
            yield key

    def _key(self) -> str:
        if self.peek() in ('"', "'"):
            return self._string()
        if not (key := self.match(_BARE_KEY)):
            self.fail("a key")
        self.repairs["put quotes around a key"] = None
        return key[0]

    def _tuple(self) -> list[Any]:
        items = [self.value() for _ in self.items("(", ")")]
        if len(items) == 1:  # only a comma tells a tuple from brackets around a value
            self.fault = self.fault or "one value in round brackets may or may not be a list"
        self.repairs[_PYTHON] = None
        return items

    def _word(self) -> Any:
        found = _WORD.match(self.text, self.at)
        word = found[0] if found else ""
        if number := _NUMBER.fullmatch(word):
            value = self._checked(values.fraction if number["fraction"] else values.integer, word)
        elif word in _CONSTANTS:
            value = _CONSTANTS[word]
        elif word in _PYTHON_CONSTANTS:
            value, self.repairs[_PYTHON] = _PYTHON_CONSTANTS[word], None
        elif _NOT_FINITE.fullmatch(word):
            value = self._checked(values.not_finite, word)
        elif self.at + len(word) == len(self.text) and _could_go_on(word):
            self.cut_off()
        else:
            self.fail("a value")
        self.at += len(word)
        return value

    def _string(self) -> str:
        opening = self.match(_QUOTE)
        assert opening
        quote = opening[0]
        if not (body := self.match(_UNTIL[quote])):
            self.cut_off()
        if quote != '"':
            self.repairs[_PYTHON] = None
        if _CONTROL.search(body[1]):
            self.repairs["escaped a control character in a string"] = None
        text = values.join_surrogates(_ESCAPE.sub(lambda m: self._unescape(m[1], quote), body[1]))
        if not is_storable(text):
            self.fault = self.fault or "a string holds half of a surrogate pair, which is not text"
        return text

    def _unescape(self, escape: str, quote: str) -> str:
        if escape[0] in "'xU":
            self.repairs[_PYTHON] = None
        if len(escape) > 1 and (code := int(escape[1:], 16)) <= sys.maxunicode:
            return chr(code)
        # JSON drops the backslash of `\/`, and Python keeps it.
        if escape in _ESCAPED and (escape != "/" or quote == '"'):
            return _ESCAPED[escape]
        self.fault = self.fault or f"\\{escape} is not an escape; write a backslash as \\\\"
        return escape

    def _checked(self, make: Callable[[Any], Any], source: Any) -> Any:
        try:
            return make(source)
        except ValueError as error:
            self.fault = self.fault or str(error)
            return None


def read_whole(text: str, *, depth: int = 0) -> Any:
    """The one value that the text is, or `UnreadableError`."""
    cursor = Cursor(text, depth=depth)
    value = cursor.value()
    if cursor.peek():
        cursor.fail("the end")
    if cursor.fault:
        raise UnreadableError(cursor.fault)
    return value


def _could_go_on(word: str) -> bool:
    constants = (*_CONSTANTS, *_PYTHON_CONSTANTS)
    return bool(_NUMBER_SO_FAR.fullmatch(word)) or any(c.startswith(word) for c in constants)
