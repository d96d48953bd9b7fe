"""An OpenAPI document, and following its references. Nothing outside the file is ever read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toolrail.errors import DefinitionError
from toolrail_worker.connectors.openapi.reading import read
from toolrail_worker.connectors.vetting import UnsupportedError

Node = dict[str, Any]

_LONGEST_CHAIN = 32


class Document:
    def __init__(self, path: Path) -> None:
        root = read(path)
        self.root: Node = root if isinstance(root, dict) else {}
        version = str(self.root.get("openapi"))
        if "swagger" in self.root:
            raise DefinitionError(f"{path} is Swagger 2.0. Convert it to OpenAPI 3.0 or 3.1.")
        if version.split(".")[:2] not in (["3", "0"], ["3", "1"]):
            what = f"OpenAPI {version:.20}" if "openapi" in self.root else "not an OpenAPI document"
            raise DefinitionError(f"{path} is {what}. Use OpenAPI 3.0 or 3.1.")
        self.is_3_0 = version.startswith("3.0")

    def target(self, reference: object) -> Any:
        if not (isinstance(reference, str) and reference.startswith("#/")):
            raise UnsupportedError(
                f"it refers to {reference!r:.200}, which is not a path within the file. "
                "Bundle the document into one file"
            )
        place: Any = self.root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            try:
                place = place[int(key) if isinstance(place, list) else key]
            except (LookupError, TypeError, ValueError):
                raise UnsupportedError(f"it refers to {reference:.200}, which is missing") from None
        return place

    def node(self, value: Any, what: str) -> Node:
        """An object, wherever its `$ref` leads. What is absent is an empty one."""
        for _ in range(_LONGEST_CHAIN):
            if not isinstance(value := {} if value is None else value, dict):
                raise UnsupportedError(f"its {what} is not an object")
            if "$ref" not in value:
                return value
            beside = {key: each for key, each in value.items() if key != "$ref"}
            value = self.target(value["$ref"])
            value = value | beside if beside and isinstance(value, dict) else value
        raise UnsupportedError(f"its {what} refers only to itself")

    def nodes(self, values: Any, what: str) -> Iterator[Node]:
        if not isinstance(values or [], list):
            raise UnsupportedError(f"its {what} are not a list")
        return (self.node(each, f"entry in {what}") for each in values or [])
