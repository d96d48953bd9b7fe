"""Rules on whether the model can tell what to pass."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime, time
from functools import partial
from typing import Any

from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core import references
from toolrail_coordinator.core.schemas import Schema
from toolrail_coordinator.lint.findings import Finding
from toolrail_coordinator.lint.language import vocabulary, words
from toolrail_coordinator.lint.parameters import Parameter

_PAGING = vocabulary("cursor limit max offset page sort")
_PLACEHOLDER = re.compile(
    r"(?:TODO|TBD|FIXME|XXX)\b.*|\W*+(?i:todo|tbd|fixme|xxx|n/a|placeholder|[a-z]{0,2})\W*+",
    re.DOTALL,
)


def undescribed_parameter(tool: Tool) -> Iterator[Finding]:
    for parameter in Parameter.whole(tool.parameters).fields:
        fields = parameter.fields
        if not (_is_described(parameter) or (fields and all(map(_is_described, fields)))):
            yield Finding(
                parameter=parameter.name,
                problem="Its description is only a placeholder."
                if parameter.description
                else "It has no description.",
                fix="Say what it means and what form it takes, under `Args:` in the docstring or "
                "in its schema's `description`.",
            )


def all_optional(tool: Tool) -> Iterator[Finding]:
    whole = Parameter.whole(tool.parameters)
    names = {each.name for each in whole.fields}
    takes_input = any(_PAGING.isdisjoint(words(name)) for name in names)
    if len(names) > 1 and takes_input and not (whole.required or whole.has("minProperties")):
        yield Finding(
            problem="All of its parameters are optional, so a call with no arguments is valid.",
            fix="Require those that it cannot work without, by removing their defaults. If they "
            "are alternatives, make a tool for each.",
        )


def invalid_example(tool: Tool) -> Iterator[Finding]:
    for number, example in enumerate(tool.examples, 1):
        arguments = json.loads(example)
        fit = _schema_for(tool, arguments).fit(arguments)
        if fit.faults or fit.repairs:
            why = fit.faults or f"It would need a repair: {'; '.join(fit.repairs).rstrip('.')}."
            yield Finding(
                problem=f"Example {number} breaks the schema. {why}",
                fix="Correct the example or the schema: the model copies examples.",
            )


def _is_described(parameter: Parameter) -> bool:
    return not _PLACEHOLDER.fullmatch(parameter.description)


def _schema_for(tool: Tool, example: dict[str, Any]) -> Schema:
    """It checks formats, as a worker would, and takes a reference where the tool does."""
    schema = json.loads(tool.parameters)
    for name in tool.by_reference:
        if isinstance(value := example.get(name), dict) and list(value) == [references.KEY]:
            schema["properties"][name] = True
    # The standard demands a time zone, which a type hint does not.
    parsers = {"date-time": datetime.fromisoformat, "time": time.fromisoformat}
    return Schema(json.dumps(schema), {k: partial(_parses, v) for k, v in parsers.items()})


def _parses(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True
