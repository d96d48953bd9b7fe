"""Saying that a value is a secret, or that it is not."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_origin

T = TypeVar("T")

SECRET, PLAIN = "$secret", "$plain"
"""In a context's JSON, an object with only one of these keys marks the value under it."""

WITHHELD = "**********"
"""What stands for a secret field in a result. Pydantic writes a `SecretStr` so."""


class Secret(Generic[T]):
    """In `context=`, a value to scrub however short it is. In a result, one to withhold."""

    def __init__(self, value: T) -> None:
        self._value = value

    def get_secret_value(self) -> T:
        return self._value

    def __repr__(self) -> str:
        return f"Secret({WITHHELD})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        if (get_origin(source) or source) is not cls:
            raise TypeError("Hint the field as Secret[str], and not with Annotated")
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls(value),
            json_schema_input_schema=core_schema.any_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda _: WITHHELD, when_used="json"
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return {"writeOnly": True}


@dataclass(frozen=True)
class Plain(Generic[T]):
    """In `context=`, a value that is no secret, so that results may hold it."""

    value: T


def marked(value: Any) -> Any:
    """A context's value as its JSON has it. Pydantic's secrets count as ours."""
    match value:
        case dict():
            return {key: marked(each) for key, each in value.items()}
        case list() | tuple():
            return [marked(each) for each in value]
        case Plain():
            return {PLAIN: marked(value.value)}
        case _ if hasattr(value, "get_secret_value"):
            return {SECRET: marked(value.get_secret_value())}
    return value


def mark_of(value: dict[str, Any]) -> str | None:
    return next((each for each in (SECRET, PLAIN) if each in value and len(value) == 1), None)


def unmarked(value: dict[str, Any]) -> Any:
    """As the `object_hook` that reads a context for a tool."""
    return value[mark] if (mark := mark_of(value)) else value
