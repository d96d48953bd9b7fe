"""An agent's `output`, as a schema for the coordinator and a validator for the workers."""

import json
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from toolrail.errors import DefinitionError, ToolError
from toolrail.payloads import to_json
from toolrail.signatures import ToolSchema, describe_faults
from toolrail.tools import Tool


def read_output(agent: str, output: Any, queue: str) -> tuple[str, Tool[..., Any] | None]:
    """A type's own validators are the user's code, so they get a tool to run in."""
    try:
        if isinstance(output, dict):
            return to_json(_with_root_in_place(output)), None
        adapter = TypeAdapter(output)
        schema = _with_root_in_place(adapter.json_schema(schema_generator=ToolSchema))
    except (PydanticUserError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise DefinitionError(
            f"`output` of agent {agent!r} has no JSON form. Use a Pydantic model, a dataclass or "
            "a JSON Schema."
        ) from error
    schema.pop("title", None)

    async def validate(answer: Any) -> None:
        try:
            adapter.validate_json(json.dumps(answer))
        except ValidationError as error:
            raise ToolError("invalid_output", describe_faults(error)) from None

    validator = Tool(
        name=f"{agent[:57]}.output",
        description=f"Validates the answers of agent {agent}.",
        parameters={"$comment": to_json(schema)},  # so that another output is another contract
        function=validate,
        effect="read",
        queue=queue,
        breaker=None,
    )
    return to_json(schema), validator


def _with_root_in_place(schema: dict[str, Any]) -> dict[str, Any]:
    """A recursive type's root is only a `$ref`, which hides that it is an object."""
    name = str(schema.get("$ref")).removeprefix("#/$defs/")
    root = schema.get("$defs", {}).get(name)
    is_bare = isinstance(root, dict) and schema.keys() == {"$ref", "$defs"}
    return {**root, "$defs": schema["$defs"]} if is_bare else schema
