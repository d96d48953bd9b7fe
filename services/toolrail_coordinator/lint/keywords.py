"""The rule on keywords that do not hold while the model writes a call."""

import json
from collections.abc import Iterator
from typing import Any

from toolrail.schemas import Schema
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.grammar import UNSAFE
from toolrail_coordinator.lint.findings import Finding
from toolrail_coordinator.lint.parameters import Parameter

_IN_A_CHECK = "Put that rule in the description, and enforce it in the tool's `check`."
# xgrammar accepts these and does nothing with them.
_IGNORED = {
    "uniqueItems": "Take a list, and drop the repeats in the function.",
    "contains": _IN_A_CHECK,
    "not": "List what is allowed instead, with `enum` or `anyOf`.",
    "if": "Spell out the cases with `anyOf`, or make a tool for each.",
    "dependentRequired": "Group the parameters that go together in one optional object.",
    "allOf": "Merge its branches into one schema.",
    "oneOf": "Use `anyOf`, or give each branch a `const` field that tells it from the others.",
}


def unenforced_keyword(tool: Tool) -> Iterator[Finding]:
    whole = Parameter.whole(tool.parameters)
    examples = [json.loads(each) for each in tool.examples]
    for parameter in (whole, *whole.descendants()):
        for keyword, fix in _IGNORED.items():
            if any(_matters(keyword, form, parameter) for form in parameter.forms):
                yield _finding(parameter, [keyword], fix)
        # The model reads these in the description, and a sample value is the best remaining guide.
        is_shown = parameter.has("examples") or any(_holds(e, parameter.path) for e in examples)
        if (left_out := list(filter(parameter.has, UNSAFE))) and not is_shown:
            fix = "Use an enum if the values are few. Otherwise show a valid one in `examples=`."
            yield _finding(parameter, left_out, fix)


def _finding(parameter: Parameter, keywords: list[str], fix: str) -> Finding:
    named = " or ".join(f"`{each}`" for each in keywords)
    problem = f"The model's grammar will not enforce {named}, so calls may break it."
    return Finding(parameter=parameter.name or None, problem=problem, fix=fix)


def _matters(keyword: str, form: Schema, parameter: Parameter) -> bool:
    value = form.get(keyword, False)
    if keyword not in ("allOf", "oneOf"):
        return value is not False
    branches = [Parameter(parameter.path, each, parameter.root) for each in value or ()]
    return len(branches) > 1 and not (keyword == "oneOf" and _are_exclusive(branches))


def _are_exclusive(branches: list[Parameter]) -> bool:
    """Whether their types, their values or the values of one field tell them apart."""
    tags = [{field.name: field.choices for field in each.fields} for each in branches]
    ways = [
        [["number" if name == "integer" else name for name in each.types] for each in branches],
        [each.choices for each in branches],
        *([each.get(name, []) for each in tags] for name in tags[0]),
    ]
    return any(map(_are_distinct, ways))


def _are_distinct(groups: list[list[Any]]) -> bool:
    members = [repr(each) for group in groups for each in group]
    return all(groups) and len(set(members)) == len(members)


def _holds(value: Any, path: tuple[str, ...]) -> bool:
    if isinstance(value, list):
        return any(_holds(each, path) for each in value)
    if not path:
        return value is not None
    return isinstance(value, dict) and _holds(value.get(path[0]), path[1:])
