"""Reading a JSON or YAML file as JSON values.

YAML is read by the rules of its version 1.2, as OpenAPI asks: `no` and `2024-01-01` are text, and
so is every key. PyYAML's own loaders follow 1.1 and do not bound aliases, so we take only events.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from toolrail.errors import DefinitionError
from toolrail.mcp_files import without_repeats

MAX_DOCUMENT_BYTES = 32 * 2**20
_MOST_REPEATED = 1_000_000
_DEEPEST = 200
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"([-+]?(?:0|[1-9][0-9]*))(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(data) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES // 2**20} MiB")
        if path.suffix.lower() == ".json":
            return json.loads(data, object_pairs_hook=without_repeats)
        return _from_yaml(data)
    except OSError as error:
        raise DefinitionError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split()).replace('in "<byte string>",', "at")
        raise DefinitionError(f"Cannot read {path}: {cause}.") from None


@dataclass
class _Open:
    """A list or a mapping whose end has yet to come. A mapping's keys and values take turns."""

    is_mapping: bool
    anchor: str | None
    began_at: int
    items: list[Any]


def _from_yaml(data: bytes) -> Any:
    stack = [_Open(False, None, 0, [])]
    anchors: dict[str, tuple[Any, int]] = {}
    values = repeated = 0
    for event in yaml.parse(data, Loader=_LOADER):
        is_key = stack[-1].is_mapping and len(stack[-1].items) % 2 == 0
        try:
            if isinstance(event, yaml.ScalarEvent):
                is_plain = event.implicit[0] or event.tag not in (None, "tag:yaml.org,2002:str")
                value = _scalar(event.value) if is_plain and not is_key else event.value
                anchor, size = event.anchor, 1
                values += 1
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append(
                    _Open(isinstance(event, yaml.MappingStartEvent), event.anchor, values, [])
                )
                values += 1
                if len(stack) > _DEEPEST:
                    raise ValueError(f"it is more than {_DEEPEST} levels deep")
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                ended = stack.pop()
                value = _mapping(ended.items) if ended.is_mapping else ended.items
                anchor, size = ended.anchor, values - ended.began_at
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise ValueError(f"the alias *{event.anchor} has no finished anchor before it")
                anchor, (value, size) = None, anchors[event.anchor]
                values, repeated = values + size, repeated + size
                if repeated > _MOST_REPEATED:
                    raise ValueError(f"its aliases repeat more than {_MOST_REPEATED:,} values")
            else:
                continue
        except ValueError as error:
            line = event.start_mark.line + 1 if event.start_mark else 0
            raise ValueError(f"{error} (by line {line})") from None
        if anchor:
            anchors[anchor] = value, size
        stack[-1].items.append(value)
    if len(documents := [each for each in stack[0].items if each is not None]) != 1:
        raise ValueError(f"it holds {len(documents)} YAML documents, and not one")
    return documents[0]


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return int(text) if number[1] == text else float(text)
    return text


def _mapping(items: list[Any]) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in items[::2]):
        raise ValueError("a key is not text")
    mapping = without_repeats(list(zip(items[::2], items[1::2], strict=True)))
    merged = mapping.pop("<<", [])
    for each in merged if isinstance(merged, list) else [merged]:
        if not isinstance(each, dict):
            raise ValueError("what << merges is not a mapping")
        mapping = each | mapping
    return mapping
