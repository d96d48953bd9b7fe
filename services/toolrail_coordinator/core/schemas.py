"""JSON Schemas, compiled: whether a value fits, and every way in which it does not."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from toolrail.faults import branches_of, causes_of
from toolrail_coordinator.core.decoding.conversions import convert
from toolrail_coordinator.core.decoding.values import fraction, not_finite, write

BRANCHES = ("anyOf", "oneOf", "allOf")

_MOST_FAULTS = 50
_MOST_NAMES = 50
_SUBSCHEMAS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "if", "dependencies"})


@dataclass(slots=True)
class Fit:
    value: Any
    repairs: list[str]
    faults: str = ""
    """Sentences for the model, or nothing if the value fits."""


class Schema:
    """A tool's parameters, or an agent's answer. A root with `properties` allows no others.

    With `formats`, `format` is checked too: by these functions, or else as the standard says.

    Raises:
        ValueError: It is not a valid JSON Schema.
    """

    def __init__(self, text: str, formats: dict[str, Callable[[str], bool]] | None = None) -> None:
        schema = json.loads(text, parse_float=_double, parse_constant=not_finite)
        if not isinstance(schema, dict):
            raise ValueError("it is not a JSON object")
        if "properties" in schema and "additionalProperties" not in schema:
            schema.setdefault("unevaluatedProperties", False)
            # Older drafts ignore that keyword, and theirs cannot see into subschemas.
            if "/draft-0" in str(schema.get("$schema")) and _SUBSCHEMAS.isdisjoint(schema):
                schema["additionalProperties"] = schema["unevaluatedProperties"]
        self.validator = jsonschema_rs.validator_for(
            schema, offline=True, formats=formats, validate_formats=True if formats else None
        )
        self.names = list(schema.get("properties", ()))
        self.root = schema

    def fit(self, value: Any) -> Fit:
        """Converts what has one reading, in place, and names the faults that are left."""
        if self.validator.is_valid(value):
            return Fit(value, [])
        value, repairs = convert(value, self.validator)
        return Fit(value, repairs, self._faults(value))

    def _faults(self, value: Any) -> str:
        found = (each for error in self.validator.iter_errors(value) for each in causes_of(error))
        errors = list(islice(found, _MOST_FAULTS + 1))
        sentences = list(dict.fromkeys(map(_sentence, errors[:_MOST_FAULTS])))
        if len(errors) > _MOST_FAULTS:
            sentences.append("There are more faults than these.")
        if any(map(_is_undeclared_at_root, errors)):
            sentences.append(f"Allowed: {', '.join(self.names[:_MOST_NAMES]) or 'none'}.")
        return " ".join(sentences)


compile_schema = functools.lru_cache(maxsize=4096)(Schema)


def forms_of(schema: Any, root: Any, through: Sequence[str] = BRANCHES) -> list[dict[str, Any]]:
    """A schema or a list of them, and all that they lead to by `$ref` and the given keywords."""
    found: dict[int, dict[str, Any]] = {}
    pending = [schema]
    for each in pending:
        if isinstance(each, list):
            pending += each
        elif isinstance(each, dict) and id(each) not in found:
            found[id(each)] = each
            pending += filter(None, (_target(each.get("$ref"), root), *map(each.get, through)))
    return list(found.values())


def types_of(forms: list[dict[str, Any]]) -> set[str]:
    named = (form.get("type", []) for form in forms)
    return {name for each in named for name in (each if isinstance(each, list) else [each])}


def _target(reference: object, root: Any) -> Any:
    if not (isinstance(reference, str) and reference.partition("/")[0] == "#"):
        return None
    place = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(place, list):
            place = {str(number): each for number, each in enumerate(place)}
        key = step.replace("~1", "/").replace("~0", "~")
        place = place.get(key) if isinstance(place, dict) else None
    return place


def _double(text: str) -> float:
    return float(fraction(text))


def _is_undeclared_at_root(error: ValidationError) -> bool:
    is_undeclared = isinstance(error.kind, Kind.AdditionalProperties | Kind.UnevaluatedProperties)
    return is_undeclared and not error.instance_path


def _sentence(error: ValidationError) -> str:
    if branches := branches_of(error):
        reasons = dict.fromkeys(_clause(branch[0]) for branch in branches[:5] if branch)
        return f"No allowed form fits: {'; or '.join(reasons)}."
    return f"{_clause(error)}."


def _clause(error: ValidationError) -> str:
    where, what = ".".join(map(str, error.instance_path)), error.message
    if isinstance(kind := error.kind, Kind.Enum):  # the library's message stops at three options
        options = write(kind.options)
        what = f"{write(error.instance)[:100]} is not one of {options[:1000]}"
    elif len(what) > 300:  # the message quotes the value, and ends with what is wrong with it
        what = f"{what[:100]} ... {what[-200:]}"
    return f"{where[:200]}: {what}" if where else what
