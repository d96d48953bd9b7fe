"""Checking a result against its tool's declared output."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError, validator_for

from toolrail.faults import causes_of
from toolrail_worker.runner.withholding import SecretFields

_MOST_FAULTS = 10
_LONGEST_FAULT = 300
_LARGE_RESULT = 2**16


class Output:
    """A declared output, compiled.

    Raises:
        ValueError: It is not a valid JSON Schema.
    """

    def __init__(self, schema: str) -> None:
        # The model reads the faults, and a result that is wrong may hold what it should not see.
        self._validator = validator_for(json.loads(schema), offline=True, mask="the value")
        self.secret_fields = SecretFields(json.loads(schema))

    def faults_of_json(self, result: str) -> str | None:
        try:
            return self._faults(json.loads(result), is_large=len(result) > _LARGE_RESULT)
        except UnicodeEncodeError:  # the validator cannot read a lone surrogate
            unescaped = json.dumps(json.loads(result), ensure_ascii=False)
            return self.faults_of_json(unescaped.encode(errors="replace").decode())
        except (ValueError, RecursionError):
            return "it is too deeply nested to say where"

    def faults_of_text(self, result: str) -> str | None:
        """Text also passes as the JSON that it spells: the model cannot tell the two apart."""
        text = str.__str__(result)  # the validator refuses subclasses
        if self._validator.is_valid(text):
            return None
        try:
            spelled = json.loads(text)
        except (ValueError, RecursionError):
            return self._faults(text)
        faults = self.faults_of_json(text)
        return faults if isinstance(spelled, dict | list) else faults and self._faults(text)

    def _faults(self, value: Any, *, is_large: bool = False) -> str | None:
        if self._validator.is_valid(value):
            return None
        # The validator gathers every fault before it gives one: a second's work for a megabyte.
        errors = self._first_error(value) if is_large else self._validator.iter_errors(value)
        causes = (each for error in errors for each in causes_of(error))
        return "; ".join(map(_describe, islice(causes, _MOST_FAULTS)))

    def _first_error(self, value: Any) -> Iterator[ValidationError]:
        try:
            self._validator.validate(value)
        except ValidationError as error:
            yield error


def _describe(error: ValidationError) -> str:
    where = ".".join(map(str, error.instance_path))
    return (f"{where}: {error.message}" if where else error.message)[:_LONGEST_FAULT]
