"""A tool's schema, read as a tree of named parameters."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from toolrail.schemas import Schema

_SAME_PARAMETER = ("anyOf", "oneOf", "allOf", "items", "prefixItems", "additionalProperties")


@dataclass(frozen=True)
class Parameter:
    path: tuple[str, ...]
    schema: Any
    root: Schema

    @classmethod
    def whole(cls, schema: str) -> "Parameter":
        root = json.loads(schema)
        return cls((), root, root)

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @cached_property
    def forms(self) -> list[Schema]:
        """The schemas of its value or its items, through references and unions."""
        found: dict[int, Schema] = {}
        pending = [self.schema]
        while pending:
            each = pending.pop(0)
            if isinstance(each, list):
                pending += each
            elif isinstance(each, dict) and id(each) not in found:
                found[id(each)] = each
                pending += [self._target(each.get("$ref")), *map(each.get, _SAME_PARAMETER)]
        return list(found.values())

    @property
    def description(self) -> str:
        return " ".join(str(form.get("description", "")) for form in self.forms).strip()

    @property
    def types(self) -> set[str]:
        named = (form.get("type", []) for form in self.forms)
        return {name for each in named for name in (each if isinstance(each, list) else [each])}

    @property
    def choices(self) -> list[Any]:
        constants = [form["const"] for form in self.forms if "const" in form]
        return [*constants, *(each for form in self.forms for each in form.get("enum", ()))]

    @property
    def required(self) -> set[str]:
        return {name for form in self.forms for name in form.get("required", ())}

    @property
    def fields(self) -> list["Parameter"]:
        return [
            Parameter((*self.path, name), schema, self.root)
            for form in self.forms
            for name, schema in form.get("properties", {}).items()
        ]

    def descendants(self) -> Iterator["Parameter"]:
        """Its fields at every depth. Those of a type that is used twice come once."""
        seen, pending = set(), self.fields
        while pending:
            if id((each := pending.pop(0)).schema) not in seen:
                seen.add(id(each.schema))
                pending += each.fields
                yield each

    def has(self, *keywords: str) -> bool:
        return any(keyword in form for form in self.forms for keyword in keywords)

    def _target(self, reference: object) -> Any:
        if not (isinstance(reference, str) and reference.partition("/")[0] == "#"):
            return None
        place: Any = self.root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(place, list):
                place = {str(number): each for number, each in enumerate(place)}
            key = step.replace("~1", "/").replace("~0", "~")
            place = place.get(key) if isinstance(place, dict) else None
        return place
