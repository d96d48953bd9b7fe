"""Keeping secrets out of a result: the fields that are marked so, and the context's values."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from toolrail.files import File, with_files
from toolrail.marks import WITHHELD
from toolrail.payloads import python_form, to_json
from toolrail.schemas import Schema, subschemas
from toolrail.scrubbing import Scrubber
from toolrail.secrecy import DISTINCT, Hidden

_BRANCHES = ("allOf", "anyOf", "oneOf", "then", "else")


class WithheldError(Exception):
    """The result cannot be given without a secret. The message is the cause."""


class _Digits(str):
    """A fraction as it was written, which a double would round."""


class SecretFields:
    """Those that a declared output marks. A field that any branch of the schema marks is one."""

    def __init__(self, schema: Schema) -> None:
        self._root = schema
        self._has_any = any(map(_is_marked, subschemas(schema)))

    def __bool__(self) -> bool:
        return self._has_any

    def withhold(self, result: str, *, is_text: bool) -> tuple[str, list[Any]]:
        """The result without them, and their values. Text counts as the JSON that it spells."""
        if is_text and any(map(_is_marked, self._expanded([self._root]))):
            return WITHHELD, [result]
        try:
            value = json.loads(result, parse_float=_Digits)
        except ValueError:
            return result, []
        taken: list[Any] = []
        rest = self._without(value, [self._root], taken)
        return _written(rest) if taken else result, taken

    def _without(self, value: Any, schemas: list[Any], taken: list[Any]) -> Any:
        if value is None or not (applying := self._expanded(schemas)):
            return value
        if any(map(_is_marked, applying)):
            taken.append(value)
            return WITHHELD
        if isinstance(value, dict):
            return {
                key: self._without(each, [s for a in applying for s in _of_key(a, key)], taken)
                for key, each in value.items()
            }
        if isinstance(value, list):
            return [
                self._without(each, [_of_place(a, place) for a in applying], taken)
                for place, each in enumerate(value)
            ]
        return value

    def _expanded(self, schemas: list[Any]) -> list[Schema]:
        found: dict[int, Schema] = {}
        for schema in schemas:  # it grows
            if isinstance(schema, list):
                schemas += schema
            elif isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                schemas += [schema[each] for each in _BRANCHES if each in schema]
                schemas += schema.get("dependentSchemas", {}).values()
                if reference := schema.get("$ref") or schema.get("$dynamicRef"):
                    schemas.append(self._target(reference))
        return list(found.values())

    def _target(self, reference: str) -> Any:
        address, _, fragment = reference.partition("#")
        target: Any = self._root
        if address:
            named = (e for e in subschemas(target) if str(e.get("$id")).endswith(address))
            target = next(named, target)
        if fragment and not fragment.startswith("/"):
            anchors = ("$anchor", "$dynamicAnchor")
            return [each for each in subschemas(target) if fragment in map(each.get, anchors)]
        for step in unquote(fragment).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key)] if isinstance(target, list) else target.get(key, {})
        return target


def _written(value: Any) -> str:
    if isinstance(value, dict):
        members = [f"{to_json(key)}:{_written(each)}" for key, each in value.items()]
        return f"{{{','.join(members)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return value if isinstance(value, _Digits) else to_json(value)


def _is_marked(schema: Schema) -> bool:
    return schema.get("writeOnly") is True or schema.get("format") == "password"


def _of_key(schema: Schema, key: str) -> list[Any]:
    found = [schema["properties"][key]] if key in schema.get("properties", ()) else []
    for pattern, each in schema.get("patternProperties", {}).items():
        try:
            found += [each] if re.search(pattern, key) else []
        except re.error:  # Python cannot read it, so it may match
            found.append(each)
    return found or [schema.get("additionalProperties", schema.get("unevaluatedProperties"))]


def _of_place(schema: Schema, place: int) -> Any:
    first, rest = schema.get("prefixItems", ()), schema.get("items", schema.get("unevaluatedItems"))
    if isinstance(rest, list):
        first, rest = rest, schema.get("additionalItems")
    return first[place] if place < len(first) else rest


def withheld_values(value: object, result: str, taken: list[Any]) -> list[Hidden]:
    """What the result's secret fields held, in case the outcome has it somewhere else too."""
    unseen = [(each, True) for each in taken]
    if WITHHELD in result and not isinstance(value, str):
        with suppress(ValueError):  # too deep for Pydantic, so it holds no model of Pydantic's
            unseen.append((python_form()(value), False))
    found = []
    for each, is_secret in unseen:  # it grows
        match each:
            case dict() | list() | tuple() | set() | frozenset():
                inside = each.values() if isinstance(each, dict) else each
                unseen += [(one, is_secret) for one in inside]
            case str() if is_secret and len(each) >= DISTINCT and each != WITHHELD:
                found.append(Hidden("field", each))
            case _ if hasattr(each, "get_secret_value"):
                unseen.append((each.get_secret_value(), True))
    return found


def scrubbed_result(scrubber: Scrubber, result: str, files: dict[str, File], is_text: bool) -> str:
    """A file that holds a secret is replaced in `files`, and so is its reference."""
    for file in list(files.values()):
        if (clean := _scrubbed_file(scrubber, file)) != file:
            old, new = (with_files({}, to_json, each) for each in (file, clean))
            result = result.replace(old, new)
            del files[file.id]
            files[clean.id] = clean
    if not is_text:
        return scrubber.scrub_json(result)
    if (scrubbed := scrubber.scrub(result)) != result and result.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            json.loads(result)
            return scrubber.scrub_json(result)
    return scrubbed


def _scrubbed_file(scrubber: Scrubber, file: File) -> File:
    data, name = file.data, scrubber.scrub(file.name or "")
    text = data.decode(errors="surrogateescape")
    if re.match(r"text/|[^;]*[/+](json|xml|yaml)\b", file.media_type):
        data = scrubbed_result(scrubber, text, {}, is_text=True).encode(errors="surrogateescape")
    elif scrubber.finds_in_binary(text):
        raise WithheldError("a file in it holds a secret, and only text can be mended")
    media_type = "application/octet-stream" if scrubber.finds(file.media_type) else file.media_type
    if (data, media_type, name or None) == (file.data, file.media_type, file.name):
        return file
    try:
        return File(data, media_type, name[:255])
    except ValueError:
        raise WithheldError("a file in it is too large once its secrets are masked") from None
