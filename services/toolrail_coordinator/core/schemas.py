"""JSON Schemas, compiled: whether a value fits, and every way in which it does not.

A check that is sure to be quick is made here. Any other goes to `Schema.apart`, if that is set.
"""

import functools
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import jsonschema_rs
from jsonschema_rs import FancyRegexOptions, ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from toolrail.faults import branches_of, causes_of
from toolrail_coordinator.core import effort
from toolrail_coordinator.core.decoding.conversions import convert
from toolrail_coordinator.core.decoding.values import fraction, not_finite, write
from toolrail_coordinator.core.weights import Weight, target

BRANCHES = ("anyOf", "oneOf", "allOf")
MAX_CHECK_SECONDS = 2
MAX_CHECK_BYTES = 2**30

_STEP_SECONDS = 5e-8
_FAULT_SECONDS = 1e-5
"""A step that finds a fault, or compiles."""
_MOST_SECONDS_HERE = 0.2
_HASTY_BACKTRACKS = 200
_PASSES_ON_NO_MATCH = re.compile(r'"(patternProperties|not|if|oneOf|maxContains)":')
"""A pattern that gives up counts as not matching, which these could turn into a pass."""
_MAY_LOOP = re.compile(r"\)[*+{]|\(\?[^=!:<]|\\g")
"""A repeated group, or syntax that could hide one. It can take long with no backtracking."""
_NAMES_ONLY = Kind.Required | Kind.AdditionalProperties | Kind.UnevaluatedProperties
_MOST_FAULTS = 50
_MOST_NAMES = 50
_SUBSCHEMAS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "if", "dependencies"})


class UncheckedError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"checking against the schema passed the limit of {MAX_CHECK_SECONDS} s or "
            f"{MAX_CHECK_BYTES // 2**30} GiB"
        )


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

    apart: ClassVar[Callable[[list[Any]], Any] | None] = None
    """Gets the `answer` to a question in another process, or raises `UncheckedError`."""
    is_timed: ClassVar[bool] = False
    """Whether this is that other process."""

    def __init__(self, text: str, formats: dict[str, Callable[[str], bool]] | None = None) -> None:
        effort.spend_on_reading(len(text))
        schema = json.loads(text, parse_float=_double, parse_constant=not_finite)
        if not isinstance(schema, dict):
            raise ValueError("it is not a JSON object")
        if "properties" in schema and "additionalProperties" not in schema:
            schema.setdefault("unevaluatedProperties", False)
            # Older drafts ignore that keyword, and theirs cannot see into subschemas.
            if "/draft-0" in str(schema.get("$schema")) and _SUBSCHEMAS.isdisjoint(schema):
                schema["additionalProperties"] = schema["unevaluatedProperties"]
        self.root, self._text, self._formats = schema, text, formats
        self._weight, self._is_bounded = Weight(schema), False
        self._hasty: jsonschema_rs.Validator | None = None
        if _is_done_here(self._weight.of_compiling * _FAULT_SECONDS):
            self._compile()
        elif problem := self._ask("compile"):
            raise ValueError(problem)
        self.names = list(schema.get("properties", ()))

    def fit(self, value: Any) -> Fit:
        """Converts what has one reading, perhaps in place, and names the faults that are left."""
        if self._surely_fits(value):
            return Fit(value, [])
        if _is_done_here(self._steps(value) * _FAULT_SECONDS):
            value, repairs = convert(value, self._validator)
            return Fit(value, repairs, self._faults(value))
        try:
            repaired, repairs, faults = self._ask("fit", value)
        except UncheckedError as error:
            return Fit(value, [], f"The value was not accepted: {error}. Make it smaller.")
        return Fit(repaired if repairs else value, repairs, faults)

    def accepts(self, value: Any) -> bool:
        if self._is_quick(value):
            return self._validator.is_valid(value)
        try:
            return bool(self._ask("accepts", value))
        except UncheckedError:
            return False

    def broken_rule(self, value: Any, name: str | None) -> str | None:
        """Under one property, or at the root. The validator's own words would quote the value."""
        if self._surely_fits(value):
            return None
        if not _is_done_here(self._steps(value) * _FAULT_SECONDS):
            try:
                return self._ask("broken_rule", value, name) or None
            except UncheckedError as error:
                return f"some point ({error})"
        for fault in self._validator.iter_errors(value):
            is_ours = fault.instance_path[:1] == ([name] if name else [])
            if is_ours and (name or not isinstance(fault.kind, _NAMES_ONLY)):
                return f"/{'/'.join(map(str, fault.schema_path))[:200]}"
        return None

    def _compile(self) -> None:
        compile_with = functools.partial(
            jsonschema_rs.validator_for,
            self.root,
            offline=True,
            formats=self._formats,
            validate_formats=True if self._formats else None,
        )
        try:
            self._validator = compile_with(pattern_options=jsonschema_rs.RegexOptions())
            self._is_bounded = True
        except ValueError:  # lookaround and backreferences need the engine that backtracks
            spelled = json.dumps(self.root)
            may_pass = _PASSES_ON_NO_MATCH.search(spelled)
            limit = 2**62 if may_pass and Schema.is_timed else None
            self._validator = compile_with(pattern_options=FancyRegexOptions(limit))
            if not (may_pass or _MAY_LOOP.search(spelled)):
                self._hasty = compile_with(pattern_options=FancyRegexOptions(_HASTY_BACKTRACKS))

    def _surely_fits(self, value: Any) -> bool:
        """With `_hasty`, which gives up early, a common lookahead needs no other process."""
        if not (self._hasty and Schema.apart):
            return self._is_quick(value) and self._validator.is_valid(value)
        seconds_a_step = _HASTY_BACKTRACKS * _STEP_SECONDS
        steps = self._weight.of_checking(value, _MOST_SECONDS_HERE / seconds_a_step)
        return _is_done_here(steps * seconds_a_step) and self._hasty.is_valid(value)

    def _is_quick(self, value: Any) -> bool:
        """To accept or not. Naming faults takes far longer."""
        if self._is_bounded and self._weight.is_light:
            return True
        return _is_done_here(self._steps(value) * _STEP_SECONDS)

    def _steps(self, value: Any) -> float:
        if not Schema.apart:
            return 0
        most = _MOST_SECONDS_HERE / _STEP_SECONDS
        return self._weight.of_checking(value, most) if self._is_bounded else math.inf

    def _ask(self, method: str, *arguments: Any) -> Any:
        effort.spend(math.inf)
        assert Schema.apart
        return Schema.apart([self._text, method, *arguments])

    def _faults(self, value: Any) -> str:
        found = (each for error in self._validator.iter_errors(value) for each in causes_of(error))
        errors = list(islice(found, _MOST_FAULTS + 1))
        sentences = list(dict.fromkeys(map(_sentence, errors[:_MOST_FAULTS])))
        if len(errors) > _MOST_FAULTS:
            sentences.append("There are more faults than these.")
        if any(map(_is_undeclared_at_root, errors)):
            sentences.append(f"Allowed: {', '.join(self.names[:_MOST_NAMES]) or 'none'}.")
        return " ".join(sentences)


compile_schema = functools.lru_cache(maxsize=4096)(Schema)


def answer(text: str, method: str, *arguments: Any) -> Any:
    """What a `Schema` in another process has asked, as JSON values."""
    try:
        schema = compile_schema(text)
    except (ValueError, RecursionError) as error:
        return str(error)
    match method:
        case "fit":
            fit = schema.fit(*arguments)
            return [fit.value if fit.repairs else None, fit.repairs, fit.faults]
        case "accepts":
            return schema.accepts(*arguments)
        case "broken_rule":
            return schema.broken_rule(*arguments)
    return None


def forms_of(schema: Any, root: Any, through: Sequence[str] = BRANCHES) -> list[dict[str, Any]]:
    """A schema or a list of them, and all that they lead to by `$ref` and the given keywords."""
    found: dict[int, dict[str, Any]] = {}
    pending = [schema]
    for each in pending:
        if isinstance(each, list):
            pending += each
        elif isinstance(each, dict) and id(each) not in found:
            found[id(each)] = each
            pending += filter(None, (target(each.get("$ref"), root), *map(each.get, through)))
    return list(found.values())


def types_of(forms: list[dict[str, Any]]) -> set[str]:
    named = (form.get("type", []) for form in forms)
    return {name for each in named for name in (each if isinstance(each, list) else [each])}


def _is_done_here(seconds: float) -> bool:
    if Schema.apart and seconds > _MOST_SECONDS_HERE:
        return False
    effort.spend(min(seconds, _MOST_SECONDS_HERE))
    return True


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
