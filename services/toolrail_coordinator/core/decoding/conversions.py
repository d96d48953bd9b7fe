"""Lossless changes of type, led by the validator's errors, so that any schema keyword is followed.

- A value that the schema accepts is never touched.
- A string may become the value that it spells in full: "3" is 3, but "007" and "3 kg" are not.
- An integer may become its digits.
- A null that a declared property does not allow means that the property was left out.
- Under `anyOf` or `oneOf`, all the branches that could be met must need the same changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice, pairwise
from typing import Any

from jsonschema_rs import ValidationError, Validator
from jsonschema_rs import ValidationErrorKind as Kind

from toolrail_coordinator.core.decoding.literals import UnreadableError, read_whole
from toolrail_coordinator.core.decoding.values import spelling

_MOST_ROUNDS = 3
"""A string that became a list may hold strings that are numbers."""
_MOST_ERRORS = 1000
_LEFT_OUT = object()
_TYPES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    Decimal: "number",
    str: "string",
    list: "array",
    dict: "object",
}


@dataclass(frozen=True, slots=True)
class _Change:
    """A value has at most one other reading, so its path is enough to tell changes apart."""

    path: tuple[str | int, ...]
    value: Any = field(compare=False)

    def __str__(self) -> str:
        where = ".".join(map(str, self.path))[:100] or "the value"
        if self.value is _LEFT_OUT:
            return f"left out {where}, which was null"
        return f"converted {where} to {_TYPES[type(self.value)]}"


def convert(value: Any, validator: Validator) -> tuple[Any, list[str]]:
    """The value, changed in place as far as that helps, and what was done to it."""
    root, repairs = [value], []
    for _ in range(_MOST_ROUNDS):
        errors = islice(validator.iter_errors(root[0]), _MOST_ERRORS)
        changes = dict.fromkeys(change for error in errors for change in _cure(error))
        if not changes:
            break
        for change in changes:
            _apply(change, root)
            repairs.append(str(change))
    return root[0], repairs


def _cure(error: ValidationError) -> list[_Change]:
    """The changes that would end this error: none, if there is no way or more than one."""
    path, kind = tuple(error.instance_path), error.kind
    if error.instance is None:
        is_declared = path and ("properties", path[-1]) in pairwise(error.evaluation_path)
        return [_Change(path, _LEFT_OUT)] if is_declared else []
    if isinstance(kind, Kind.AnyOf | Kind.OneOfNotValid):
        cures = {frozenset(cure): cure for branch in kind.context if (cure := _cure_all(branch))}
        return cures.popitem()[1] if len(cures) == 1 else []
    if not isinstance(kind, Kind.Type | Kind.Enum | Kind.Constant):
        return []
    readings = _other_readings(error.instance, len(path))
    return [_Change(path, other) for other in readings if _is_wanted(other, kind)]


def _cure_all(errors: Iterable[ValidationError]) -> list[_Change]:
    cures = [_cure(error) for error in errors]
    return [change for cure in cures for change in cure] if all(cures) else []


def _other_readings(value: Any, depth: int) -> list[Any]:
    if type(value) is int:
        return [str(value)]
    if not isinstance(value, str):
        return []
    try:
        spelt = read_whole(value, depth=depth)
    except UnreadableError:
        return []
    return [] if isinstance(spelt, str) else [spelt]


def _is_wanted(value: Any, kind: Any) -> bool:
    if isinstance(kind, Kind.Type):
        is_number = type(value) in (int, Decimal)
        if is_number and ("number" in kind.types or ("integer" in kind.types and _is_whole(value))):
            return True
        return _TYPES[type(value)] in kind.types
    options = kind.options if isinstance(kind, Kind.Enum) else [kind.expected_value]
    return spelling(value) in map(spelling, options)


def _is_whole(number: int | Decimal) -> bool:
    return number == int(number)


def _apply(change: _Change, root: list[Any]) -> None:
    *above, last = 0, *change.path
    parent: Any = root
    for key in above:
        parent = parent[key]
    if change.value is _LEFT_OUT:
        del parent[last]
    else:
        parent[last] = change.value
