"""Times, numbers and JSON as a person reads them."""

import json
import re
import time
from collections.abc import Iterator

from google.protobuf.timestamp_pb2 import Timestamp

from toolrail.v1.stats_pb2 import Share

_LONGEST_LAID_OUT = 50_000
_DEEPEST_INDENT = 20
_TOKEN = re.compile(
    r'(?P<key>"(?:[^"\\]++|\\.)*+")(?=\s*:)|(?P<string>"(?:[^"\\]++|\\.)*+")'
    r"|(?P<empty>\{\s*\}|\[\s*\])|(?P<open>[{\[])|(?P<close>[}\]])|(?P<mark>[,:])"
    r"|(?P<literal>[^\s,:{}\[\]]+)"
)
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def seconds(value: float | None) -> str:
    if value is None:
        return ""
    for size, unit in _UNITS:
        if value >= 2 * size:
            return f"{value / size:,.0f} {unit}"
    value, unit = (value, "s") if value >= 0.9995 else (value * 1000, "ms")
    return f"{value:.{1 if value < 10 else 0}f} {unit}"


def moment(stamp: Timestamp) -> str:
    return f"{stamp.ToDatetime():%Y-%m-%d %H:%M:%S} UTC"


def ago(stamp: Timestamp) -> str:
    passed = time.time() - stamp.seconds
    return next((f"{passed // n:.0f} {unit} ago" for n, unit in _UNITS if passed >= n), "just now")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: Share) -> str:
    """Only all is 100%, and only none is 0%."""
    if not share.total:
        return "unknown"
    whole = round(100 * share.count / share.total)
    return f"{min(max(whole, 1), 99) if 0 < share.count < share.total else whole}%"


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def tokens(text: str) -> Iterator[tuple[str, str]]:
    """The parts of a text, each with its kind. JSON is indented, and its values stay as written."""
    if not _is_document(text):
        yield "", text
        return
    depth = 0
    for found in _TOKEN.finditer(text):
        kind, token = found.lastgroup or "", found[0]
        depth += (kind == "open") - (kind == "close")
        line = "\n" + "  " * min(depth, _DEEPEST_INDENT)
        match kind:
            case "key" | "string" | "literal":
                yield kind, token
            case "close":
                yield "", line + token
            case "empty":
                yield "", token[0] + token[-1]
            case _:
                yield "", ": " if token == ":" else token + line


def unescaped(string: str) -> str:
    """A JSON string with only the escapes that it needs, since others can disguise a word."""
    return json.dumps(json.loads(string), ensure_ascii=False)


def _is_document(text: str) -> bool:
    if len(text) > _LONGEST_LAID_OUT or not text.startswith(("{", "[")):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
