"""Which of a context's values are secrets, and the spellings in which one is recognised.

Every string or number, at any depth, is a secret unless it is marked `Plain`. One as short as 3
would spoil unrelated text wherever it turned up, so that takes the mark `Secret`.
"""

import base64
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

from toolrail.marks import PLAIN, mark_of

LONG = 12
"""A value of this many characters does not turn up by chance."""
DISTINCT = 8
"""A shorter spelling counts only as a whole word."""
_SHORTEST = 4

_TELLING_END = (
    r"password|passwd|passphrase|passcode|secret|token|credentials?"
    r"|(?:api|access|private|secret)[_-]?key"
)
_TELLING_NAME = re.compile(
    rf"(?i:{_TELLING_END})$"
    r"|(?i:(?:^|[\W_])(?:pass|pwd|pin|otp|cvv|ssn))$"
)
_INSIDE = re.compile(
    r"://[^/:@\s]*+:([^/@\s]++)@"
    rf"|(?:{_TELLING_END}|(?<![\w-])key)=([^&;\s]+)|key=([^&;\s]{{{LONG},}})"
    r"|^(?:bearer|basic|token) (\S+)$",
    re.IGNORECASE,
)
_NEEDS_NO_ESCAPE = re.compile(r"[\w.~-]*", re.ASCII)
# Their JSON also escapes what is special in HTML.
_AS_GO = {ord(each): f"\\u{ord(each):04x}" for each in "<>&"}
_AS_DOTNET = {ord(each): f"\\u{ord(each):04X}" for each in "<>&'+`"}


class Hidden(NamedTuple):
    name: str
    """The context's own key that it is under, which the log holds anyway."""
    text: str
    is_guess: bool = False
    """Neither a mark nor its name says that it is a secret."""


def secrets_in(context: str) -> Iterator[Hidden]:
    values = json.loads(context, parse_int=str)
    for name, value in values.items():
        for text, is_guess, mark in _leaves(name, value, mark_of(values)):
            yield Hidden(name, text, is_guess)
            yield from (Hidden(name, part, is_guess) for part in _parts(text, mark) if part != text)


def _leaves(name: str, value: Any, mark: str | None) -> Iterator[tuple[str, bool, str | None]]:
    unseen = [(name, value, mark)]  # not by recursion, since a context may be deeply nested
    while unseen:
        name, value, mark = unseen.pop()
        match value:
            case dict() if inner := mark_of(value):
                unseen.append((name, value[inner], inner))
            case dict():
                unseen += [(key, value[key], mark) for key in sorted(value)]
            case list():
                unseen += [(name, each, mark) for each in value]
            case float():
                unseen.append((name, repr(value), mark))
            case str() if value.strip() and mark != PLAIN:
                if mark or len(value) >= _SHORTEST:
                    yield value, not (mark or _TELLING_NAME.search(name)), mark


def _parts(text: str, mark: str | None) -> Iterator[str]:
    """What a tool is likely to use alone: a URL's password, a header's token, a key's line."""
    if not _NEEDS_NO_ESCAPE.fullmatch(text):
        yield text.strip()
        for groups in _INSIDE.findall(text):
            if len(part := "".join(groups)) >= _SHORTEST:
                yield from (part, unquote(part))
        with suppress(ValueError, RecursionError):  # a service account's file, say
            if text.startswith(("{", "[")):
                inside = _leaves("", json.loads(text, parse_int=str), mark)
                yield from (each for each, *_ in inside if len(each) >= _SHORTEST)
        yield from (line for each in text.splitlines() if len(line := each.strip()) >= LONG)


def spellings(text: str) -> list[str]:
    """The text itself first, and the rest always in the same order."""
    raw = text.encode(errors="surrogatepass")
    found = [text, *_in_base64(raw)]
    if not _NEEDS_NO_ESCAPE.fullmatch(text):
        escaped = [_in_json(text), json.dumps(text)[1:-1], html.escape(text)]
        escaped += [each.replace("/", r"\/") for each in escaped[:2]]
        escaped += [_in_json(text).translate(_AS_GO), _in_json(text).translate(_AS_DOTNET)]
        # Whether `repr` escapes an apostrophe depends on the rest of the string.
        escaped += [
            form(text + tail)[1 : -1 - len(tail)] for form in (repr, ascii) for tail in ("", '"')
        ]
        escaped += [repr(raw)[2:-1], repr(raw + b'"')[2:-2]]
        found += [*escaped, *map(_in_json, escaped), quote(raw), quote(raw, ""), quote_plus(raw)]
    return list(dict.fromkeys(found))


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _in_base64(raw: bytes) -> list[str]:
    """Alone, and within longer data, where its offset decides which characters it fixes."""
    found = [base64.b64encode(raw).decode()]
    for offset, start in enumerate((0, 2, 3)):
        fixed = base64.b64encode(bytes(offset) + raw)[start : (offset + len(raw)) * 4 // 3]
        if len(fixed) >= DISTINCT:
            found.append(fixed.decode())
    return found + [each.replace("+", "-").replace("/", "_") for each in found]
