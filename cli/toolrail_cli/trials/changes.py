"""From a what-if's flags to the changes that the SDK takes."""

from typing import Any

from toolrail.errors import SetupError
from toolrail.trials import Changes
from toolrail_cli.reading import read_object
from toolrail_cli.startup import require_extra


def read_changes(
    app: str | None,
    as_agent: str | None,
    model: str | None,
    instructions: str | None,
    schemas: list[str] | None,
    live_reads: bool,
) -> Changes:
    """Only what was given is set."""
    changes = Changes()
    if app:
        require_extra("worker")
        from toolrail_cli.inspecting import inspect_app

        changes["app"] = inspect_app(app)
    if as_agent:
        changes["as_agent"] = as_agent
    if model:
        changes["model"] = model
    if instructions is not None:
        changes["instructions"] = instructions
    if schemas:
        changes["schemas"] = dict(map(_schema, schemas))
    if live_reads:
        changes["live_reads"] = True
    return changes


def _schema(flag: str) -> tuple[str, dict[str, Any]]:
    tool, _, path = flag.partition("=")
    if not (tool and path):
        raise SetupError(f"--schema is {flag!r}. Write it as TOOL=FILE.")
    match schema := read_object(path):
        case {"type": "function"} | {"name": str(), "parameters": dict()}:
            raise SetupError(f"{path} holds a whole tool. Keep only its `parameters`.")
    return tool, schema
