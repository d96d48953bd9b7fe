"""Rules on whether the model can tell what to pass."""

import json
from collections.abc import Iterator

from toolrail.v1.catalog_pb2 import Tool
from toolrail_cli.lint.findings import Finding
from toolrail_cli.lint.language import vocabulary, words
from toolrail_cli.lint.parameters import Parameter
from toolrail_coordinator.core.schemas import compile_schema

_PAGING = vocabulary("cursor limit max offset page sort")


def undescribed_parameter(tool: Tool) -> Iterator[Finding]:
    for parameter in Parameter.whole(tool.parameters).fields:
        fields = parameter.fields
        if not (parameter.description or (fields and all(each.description for each in fields))):
            yield Finding(
                parameter=parameter.name,
                problem="It has no description.",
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
        fit = compile_schema(tool.parameters).fit(json.loads(example))
        if fit.faults or fit.repairs:
            why = fit.faults or f"It would need a repair: {'; '.join(fit.repairs).rstrip('.')}."
            yield Finding(
                problem=f"Example {number} breaks the schema. {why}",
                fix="Correct the example or the schema: the model copies examples.",
            )
