"""Files: bytes that tools return and take, and that the model knows only by a reference."""

import hashlib
import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

from toolrail.v1.file_pb2 import FileInfo

T = TypeVar("T")

MAX_FILE_BYTES = 32 * 2**20
MAX_FILES, MAX_TOTAL_BYTES = 100, 64 * 2**20
"""Of one result, and of one call's arguments."""

REFERENCE = re.compile("file_[0-9a-f]{12}")
PATTERN = f"^{REFERENCE.pattern}$"
"""A string with this `pattern` in a tool's parameters is a file's reference."""

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
_LONGEST_LABEL = 255

_at_hand: ContextVar[dict[str, "File"]] = ContextVar("files")


class File:
    """Return one from a tool, alone or inside its result, or take one as a parameter.

    Args:
        data: Up to 32 MiB.
        media_type: Such as "image/png".
        name: What to call it, for the model and for people.
    """

    def __init__(self, data: bytes, media_type: str, name: str | None = None) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"A File's data is a {type(data).__name__}. Give it bytes.")
        if (size := memoryview(data).nbytes) > MAX_FILE_BYTES:
            raise ValueError(
                f"A File of {size:,} bytes is past the limit of {MAX_FILE_BYTES // 2**20} MiB. "
                "Put it in your own storage, and return its address."
            )
        if not (_is_label(media_type) and _MEDIA_TYPE.fullmatch(media_type)):
            raise ValueError(f'{media_type!r:.100} is not a media type. Use one like "image/png".')
        if name is not None and not _is_label(name):
            raise ValueError(
                f"{name!r:.100} cannot be a File's name. "
                f"Use up to {_LONGEST_LABEL} characters, with no control characters."
            )
        self._data, self._media_type, self._name = bytes(data), media_type, name or None

    @property
    def data(self) -> bytes:
        return self._data

    @property
    def media_type(self) -> str:
        return self._media_type

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def id(self) -> str:
        """The reference that the model sees. Equal files have the same one."""
        return self.info.id

    @cached_property
    def info(self) -> FileInfo:
        sha256 = hashlib.sha256(self.data).hexdigest()
        whole = hashlib.sha256(f"{sha256}\n{self.media_type}\n{self.name or ''}".encode())
        return FileInfo(
            id=f"file_{whole.hexdigest()[:12]}",
            media_type=self.media_type,
            name=self.name,
            size=len(self.data),
            sha256=sha256,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.info == other.info

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<File {self.media_type} name={self.name!r} of {len(self.data):,} bytes>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(
            _look_up,
            json_schema_input_schema=core_schema.str_schema(pattern=PATTERN),
            serialization=core_schema.plain_serializer_function_ser_schema(
                reference_to, when_used="json"
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        if handler.mode == "serialization":
            return {"type": "object", "required": ["file"]}
        return {"type": "string", "pattern": PATTERN, "description": "A file's reference."}


def with_files(files: dict[str, File], convert: Callable[[Any], T], value: Any) -> T:
    """While `value` is converted, references are read from `files`, and files are put in it."""
    outside = _at_hand.set(files)
    try:
        return convert(value)
    finally:
        _at_hand.reset(outside)


def reference_to(file: object) -> dict[str, Any]:
    """What stands for a file in a result."""
    if not isinstance(file, File):
        raise ValueError(f"Unable to serialize unknown type: {type(file)!r}")
    if (files := _at_hand.get(None)) is None:
        raise ValueError("A File becomes JSON only as a tool returns it. Keep its `id` instead.")
    files[file.id] = file
    named = {"name": file.name} if file.name else {}
    return {"file": file.id, **named, "media_type": file.media_type, "bytes": len(file.data)}


def excess(files: Iterable[FileInfo]) -> str | None:
    """How these are too much for one result, or for one call's arguments."""
    sizes = [each.size for each in files]
    if len(sizes) > MAX_FILES:
        return f"more than {MAX_FILES} files"
    if sum(sizes) > MAX_TOTAL_BYTES:
        return f"more than {MAX_TOTAL_BYTES // 2**20} MiB of files"
    return None


def _look_up(value: object) -> File:
    if isinstance(value, File):
        return value
    if isinstance(value, str) and (file := _at_hand.get({}).get(value)):
        return file
    raise ValueError("this is not the reference of one of the session's files")


def _is_label(text: object) -> bool:
    return (
        isinstance(text, str)
        and len(text) <= _LONGEST_LABEL
        and not re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", text)
    )
