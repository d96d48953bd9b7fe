"""Refusing a wrong option of a tool or an agent, by its name and with the remedy."""

import math
import re

from toolrail.errors import DefinitionError


def check_name(kind: str, name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        raise DefinitionError(
            f"{name!r} is not a valid {kind} name. Use up to 64 letters, digits, '_', '-' and '.'."
        )


def check_positive(owner: str, **options: float | None) -> None:
    for option, value in options.items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise DefinitionError(f"`{option}` of {owner} is {value!r}. Use a number above 0.")


def check_count(owner: str, least: int, **options: int | None) -> None:
    for option, value in options.items():
        if value is not None and not (_is_whole(value) and least <= value < 2**31):
            raise DefinitionError(
                f"`{option}` of {owner} is {value!r}. Use a whole number, {least} or more."
            )


def _is_whole(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def check_flags(owner: str, **options: bool) -> None:
    for option, value in options.items():
        if not isinstance(value, bool):
            raise DefinitionError(f"`{option}` of {owner} is {value!r}. Use True or False.")
