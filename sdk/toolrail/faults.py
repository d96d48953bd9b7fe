"""Finding the telling faults among a validator's, for the services. Not a public interface."""

from collections.abc import Iterator

from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind


def causes_of(error: ValidationError) -> Iterator[ValidationError]:
    """For a union, the faults under the one branch that is of the value's type, if there is one."""
    if branches := branches_of(error):
        near = [each for each in branches if not any(_is_wrong_type(e, error) for e in each)]
        if len(near) == 1:
            for each in near[0]:
                yield from causes_of(each)
            return
    yield error


def branches_of(error: ValidationError) -> list[list[ValidationError]]:
    kind = error.kind
    return kind.context if isinstance(kind, Kind.AnyOf | Kind.OneOfNotValid) else []


def _is_wrong_type(error: ValidationError, union: ValidationError) -> bool:
    return isinstance(error.kind, Kind.Type) and error.instance_path == union.instance_path
