"""BFCL's answers: the calls that one stands for, and whether given calls match it.

An answer lists the values that each parameter may have, and so does any object inside it.
The rules are those of BFCL's AST check, with two differences: they hold at every depth, and
parallel calls match if any pairing does.
"""

from collections.abc import Sequence
from typing import Any

from benchmarks.bfcl.cases import Case, Json

OMITTED = ""
"""Among a parameter's values, this means that it may be left out."""

_IGNORED = str.maketrans("'", '"', " ,./-_*^")


def reference_calls(allowed: Json) -> list[Json]:
    """Enough sets of arguments for every allowed value, and every omission, to be in one."""
    choices = {
        name: [form for value in _options(values) for form in _forms(value)]
        for name, values in allowed.items()
    }
    return [
        {name: value for name, value in zip(choices, row, strict=True) if value != OMITTED}
        for row in _side_by_side(list(choices.values()))
    ]


def is_correct(case: Case, calls: Sequence[tuple[str, Json]]) -> bool:
    """Whether the calls are the expected ones, in any order, with none missing and none extra."""

    def fits(call: tuple[str, Json], expected: tuple[str, Json]) -> bool:
        (name, arguments), (wanted, allowed) = call, expected
        schema = case.tool(wanted)["parameters"]
        return (
            name == wanted
            and set(schema.get("required", ())) <= set(arguments) <= set(schema["properties"])
            and _matches(arguments, allowed, schema)
        )

    def can_pair(place: int, free: frozenset[int]) -> bool:
        return not free or any(
            fits(calls[place], case.answer[each]) and can_pair(place + 1, free - {each})
            for each in free
        )

    return len(calls) == len(case.answer) and can_pair(0, frozenset(range(len(calls))))


def _matches(value: Any, expected: Any, schema: Json) -> bool:
    match value, expected:
        case dict(), dict():
            properties = schema.get("properties", {})
            return value.keys() <= expected.keys() and all(
                any(_matches(value[name], each, properties.get(name, {})) for each in options)
                if name in value
                else OMITTED in options
                for name, options in zip(expected, map(_options, expected.values()), strict=True)
            )
        case list(), list():
            return len(value) == len(expected) and all(
                _matches(*pair, schema.get("items", {}))
                for pair in zip(value, expected, strict=True)
            )
        case [], str():
            return expected == OMITTED
        case str(), str():
            return value.translate(_IGNORED).lower() == expected.translate(_IGNORED).lower()
        case (bool(), _) | (_, bool()):
            return value is expected
        case float(), int() if schema.get("type") == "integer":
            return False
    return bool(value == expected)


def _options(values: Any) -> list[Any]:
    """A few answers give a bare value in place of a list, or list none."""
    return (values or [OMITTED]) if isinstance(values, list) else [values]


def _forms(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return reference_calls(value)
    if isinstance(value, list):
        return _side_by_side([_forms(each) for each in value])
    return [value]


def _side_by_side(columns: list[list[Any]]) -> list[list[Any]]:
    """The first of each, then the second of each, and so on. A short column starts again."""
    height = max(map(len, columns), default=1)
    return [[column[row % len(column)] for column in columns] for row in range(height)]
