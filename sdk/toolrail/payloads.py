"""JSON text, as arguments, results, memory and context values travel and are stored."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, AnyStr

from toolrail.files import reference_to
from toolrail.marks import WITHHELD, Secret

CHUNK_BYTES = 2**20
"""What one message of a stream carries: well under the 4 MiB that gRPC takes by default."""


def _plain(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(value, fallback=_stand_in)
    if isinstance(plain, dict | list):
        # A model writes NaN as null where a field is untyped, so look at its Python form too.
        _NAN_FINDER.encode(python_form()(value))
    return plain


def _stand_in(value: object) -> Any:
    return WITHHELD if isinstance(value, Secret) else reference_to(value)


@functools.cache
def python_form() -> Callable[[object], Any]:
    from pydantic_core import SchemaSerializer, core_schema

    return functools.partial(SchemaSerializer(core_schema.any_schema()).to_python, warnings=False)


_NAN_FINDER = json.JSONEncoder(allow_nan=False, skipkeys=True, default=lambda _: None)
_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
)


def to_json(value: object) -> str:
    """Compact JSON. Models, dataclasses, dates and the like are written as Pydantic writes them.

    Raises:
        ValueError: The value has no JSON form.
    """
    try:
        try:
            text = _ENCODER.encode(value)
        except TypeError:  # a key such as a date or a UUID, which `default` is not asked about
            text = _ENCODER.encode(_plain(value))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    return storable(text)


def storable(text: str) -> str:
    """Text that UTF-8 can hold: a lone surrogate becomes its escape, which JSON reads back."""
    return text if is_storable(text) else text.encode(errors="backslashreplace").decode()


def is_storable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def chunks(payload: AnyStr) -> Iterator[AnyStr]:
    """Parts of at most `CHUNK_BYTES`. Text is cut between characters."""
    step = CHUNK_BYTES if isinstance(payload, bytes) or payload.isascii() else CHUNK_BYTES // 4
    return (payload[at : at + step] for at in range(0, len(payload), step))
