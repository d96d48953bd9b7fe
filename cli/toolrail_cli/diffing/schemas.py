"""How two versions of a tool's parameters differ, in words."""

import json
from collections.abc import Iterator
from typing import Any

from toolrail.contracts import without_prose
from toolrail.schemas import Schema

_TYPE_KEYWORDS = ("type", "$ref", "anyOf", "oneOf")
_LONGEST_VALUE = 80


def differences(old: Schema, new: Schema) -> list[str]:
    """Empty only if the two make the same contract."""
    old, new = without_prose(old), without_prose(new)
    if _json(old) == _json(new):
        return []
    return list(_within("", old, new)) or ["the schema says the same in another order"]


def _within(path: str, old: Any, new: Any) -> Iterator[str]:
    subject = f"`{path}`" if path else "the arguments"
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if _json(old) != _json(new):
            yield f"{subject}: {_change(old, new)}"
        return
    is_retyped = _type(old) != _type(new)
    if is_retyped:
        yield f"{subject}: type {_type(old)} -> {_type(new)}"
    yield from _members(path, old, new)
    for keyword in {**old, **new}:
        before, after = old.get(keyword, ...), new.get(keyword, ...)
        if keyword in ("properties", "required") or _json(before) == _json(after):
            continue
        if keyword in ("$defs", "definitions") and ... not in (before, after):
            for name in sorted(before.keys() & after.keys()):
                yield from _within(name, before[name], after[name])
        elif keyword in ("$defs", "definitions") or (is_retyped and keyword in _TYPE_KEYWORDS):
            continue  # the parameters that use them tell the story
        elif keyword == "items" and ... not in (before, after):
            yield from _within(f"{path}[]", before, after)
        elif keyword in ("anyOf", "oneOf") and ... not in (before, after):
            for pair in zip(before, after, strict=False):
                yield from _within(path, *pair)
        elif keyword == "enum" and ... not in (before, after):
            yield from _choices(subject, before, after)
        else:
            yield f"{subject}: {keyword} {_change(before, after)}"


def _members(path: str, old: Schema, new: Schema) -> Iterator[str]:
    before, after = old.get("properties", {}), new.get("properties", {})
    were_required, are_required = old.get("required", []), new.get("required", [])
    for name in dict.fromkeys([*before, *after, *were_required, *are_required]):
        member = f"{path}.{name}" if path else name
        need = "required" if name in are_required else "optional"
        if name in before and name not in after:
            yield f"`{member}` is removed"
        elif name in after and name not in before:
            yield f"`{member}` is added ({_type(after[name])}, {need})"
        else:
            if (name in were_required) != (name in are_required):
                yield f"`{member}` is now {need}"
            yield from _within(member, before.get(name), after.get(name))


def _choices(subject: str, old: list[Any], new: list[Any]) -> Iterator[str]:
    for verb, these, those in [("no longer takes", old, new), ("now also takes", new, old)]:
        known = set(map(_json, those))
        if values := [each for each in map(_json, these) if each not in known]:
            yield f"{subject} {verb} {_cut(', '.join(values))}"


def _type(schema: Any) -> str:
    match schema:
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case {"anyOf": list(branches)} | {"oneOf": list(branches)}:
            return " or ".join(map(_type, branches))
        case {"type": list(names)}:
            return " or ".join(map(str, names))
        case {"type": str(name)}:
            return name
    return "any"


def _change(old: Any, new: Any) -> str:
    return f"{_cut(_json(old))} -> {_cut(_json(new))}"


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _json(value: Any) -> str:
    """Compared as text, since Python takes `true` for 1, and the contract does not."""
    return "unset" if value is ... else json.dumps(value, sort_keys=True, ensure_ascii=False)
