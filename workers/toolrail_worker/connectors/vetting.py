"""Descriptions, schemas and files that come from outside the app."""

import json
import re
from typing import Any

from jsonschema_rs import validator_for

from toolrail.errors import ToolError
from toolrail.files import MAX_FILE_BYTES, File
from toolrail.schemas import Schema, subschemas

LONGEST_DESCRIPTION = 4000
MAX_SCHEMA_BYTES = 2**17
_DEEPEST_SCHEMA = 64
# Controls, and what can hide text from a person who reviews it but not from a model.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e01ef]"
)
_UNKNOWN_TYPE = "application/octet-stream"


class UnsupportedError(Exception):
    """Something cannot be made a tool. The message says why, as in "its body is XML"."""


def prose(text: object, longest: int = LONGEST_DESCRIPTION) -> str:
    plain = _UNSEEN.sub("", text).strip() if isinstance(text, str) else ""
    return plain if len(plain) <= longest else f"{plain[: longest - 1]}…"


def one_line(text: object, longest: int = 300) -> str:
    return " ".join(prose(str(text), longest).split())


def vetted(schema: Schema) -> Schema:
    """A copy that coordinators will take: they refuse a whole app for one schema."""
    _check_depth(schema)
    try:
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        if len(text.encode()) > MAX_SCHEMA_BYTES:
            raise UnsupportedError(f"its schema is larger than {MAX_SCHEMA_BYTES // 2**10} KiB")
        copy: Schema = json.loads(text)
        for each in subschemas(copy):
            for keyword in each.keys() & {"description", "title"}:
                each[keyword] = prose(each[keyword])
        validator_for(copy, offline=True)
    except ValueError as error:
        cause = one_line(str(error).partition("\n")[0])
        raise UnsupportedError(f"its schema is not valid: {cause}") from None
    if copy.get("type", "object") != "object":
        raise UnsupportedError("its arguments are not an object")
    return copy


def file_of(data: bytes, media_type: str | None, name: str | None = None) -> File:
    """A label that `File` would refuse is no reason to lose the bytes."""
    if len(data) > MAX_FILE_BYTES:
        raise too_large(MAX_FILE_BYTES)
    is_known = media_type and re.fullmatch(r"[\w.+-]{1,99}/[\w.+-]{1,99}", media_type, re.ASCII)
    return File(data, str(media_type) if is_known else _UNKNOWN_TYPE, one_line(name or "", 255))


def too_large(limit: int) -> ToolError:
    message = f"The call ran, but its result is past the limit of {limit // 2**20} MiB."
    return ToolError("invalid_output", f"{message} If it changes nothing, ask for less.")


def _check_depth(schema: Schema) -> None:
    level: list[Any] = [schema]
    for _ in range(_DEEPEST_SCHEMA):
        inner = (
            e for holder in level for e in (holder.values() if type(holder) is dict else holder)
        )
        if not (level := [each for each in inner if isinstance(each, dict | list)]):
            return
    raise UnsupportedError(f"its schema is more than {_DEEPEST_SCHEMA} levels deep")
