"""A tool's schema, read as a tree of named parameters."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolrail.schemas import Schema
from toolrail_coordinator.core.schemas import BRANCHES, forms_of, types_of

_SAME_PARAMETER = (*BRANCHES, "items", "prefixItems", "additionalProperties")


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
        return forms_of(self.schema, self.root, _SAME_PARAMETER)

    @property
    def description(self) -> str:
        return " ".join(str(form.get("description", "")) for form in self.forms).strip()

    @property
    def types(self) -> set[str]:
        return types_of(self.forms)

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
