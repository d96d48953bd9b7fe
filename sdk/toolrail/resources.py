"""Resources: what tools share within a process, such as a connection pool."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Generic, TypeVar, overload

from toolrail.errors import DefinitionError

T = TypeVar("T")

defined: list["Resource[Any]"] = []
"""Every resource that this process has imported, in the order in which they are opened."""


class Resource(Generic[T]):
    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.name = function.__name__


@overload
def resource(function: Callable[[], AsyncIterator[T]]) -> Resource[T]: ...
@overload
def resource(function: Callable[[], Iterator[T]]) -> Resource[T]: ...
@overload
def resource(function: Callable[[], Awaitable[T]]) -> Resource[T]: ...
@overload
def resource(function: Callable[[], T]) -> Resource[T]: ...
def resource(function: Callable[[], Any]) -> Resource[Any]:
    """Declare something that is opened once in each process whose tools use it.

    The function returns the value, or yields it and then cleans up. It runs after the fork and
    before the process takes any call. A tool gets the value with `ctx.resource(function)`.
    """
    defined.append(Resource(function))
    return defined[-1]


def checked_resources(owner: str, resources: object) -> tuple[Resource[Any], ...]:
    if not (
        isinstance(resources, list | tuple | set) and all(each in defined for each in resources)
    ):
        raise DefinitionError(
            f"`resources` of {owner} is not a list of functions that are decorated with @resource."
        )
    return tuple(resources)
