"""Tools' names for servers that refuse a dot in one, as OpenAI's and Anthropic's do.

Only the bytes on the wire change. The log and its hashes keep the real names.
"""

import re
from collections.abc import Collection

_REFUSAL = re.compile(r"(tools|messages)\W.{0,60}\bname\b.{0,80}pattern", re.IGNORECASE)
_DOTTED = re.compile(rb'("function":\{"name":")([\w-]*\.[\w.-]*)(?=")')


def is_refusal_of_a_name(message: str) -> bool:
    return bool(_REFUSAL.search(message))


def without_dots(body: bytes, taken: Collection[str]) -> tuple[bytes, dict[str, str]]:
    """The request with stand-ins for its dotted names, and the real name of each stand-in."""
    real: dict[str, str] = {}

    def rename(found: re.Match[bytes]) -> bytes:
        name = found[2].decode()
        plain = name.replace(".", "-")
        while plain in taken or real.setdefault(plain, name) != name:
            plain += "_"
        return found[1] + plain.encode()

    return _DOTTED.sub(rename, body), real
