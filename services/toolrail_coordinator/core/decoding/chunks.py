"""An event's data to a chunk, in which every call's arguments are text."""

import json
import re
from typing import Any

_UNQUOTED_ARGUMENTS = re.compile(r'"arguments"\s*+:\s*+(?=[^"n\s])')
_DECODER = json.JSONDecoder(strict=False)
_MEASURER = json.JSONDecoder(strict=False, parse_int=str)


def read_chunk(data: bytes) -> Any:
    """Raises `ValueError` if it is not JSON."""
    text = data.decode()
    if _UNQUOTED_ARGUMENTS.search(text):
        text = _with_quoted_arguments(text)
    chunk, end = _DECODER.raw_decode(text)
    if end < len(text):
        raise ValueError("more follows the chunk")
    return chunk


def _with_quoted_arguments(text: str) -> str:
    """Some servers send an object, which parsing would rob of digits and repeated keys."""
    pieces, at = [], 0
    while key := _UNQUOTED_ARGUMENTS.search(text, at):
        _, end = _MEASURER.raw_decode(text, key.end())
        pieces += [text[at : key.end()], json.dumps(text[key.end() : end])]
        at = end
    return "".join((*pieces, text[at:]))
