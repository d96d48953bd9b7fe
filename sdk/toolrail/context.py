"""What a tool knows about the call that it is running."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar, cast

from toolrail.errors import DefinitionError
from toolrail.memory import Memory
from toolrail.resources import Resource
from toolrail.v1.transport_pb2 import Attempt

T = TypeVar("T")


class Context:
    """A tool gets one in any parameter that is hinted `Context`. The model never sees it."""

    def __init__(
        self, tool: str, attempt: Attempt, deadline: float, resources: Mapping[Resource[Any], Any]
    ) -> None:
        self._tool = tool
        self._attempt = attempt
        self._deadline = deadline
        self._resources = resources
        self.memory = Memory(attempt.memory)

    @property
    def session_id(self) -> str:
        return self._attempt.session_id

    @property
    def user(self) -> str | None:
        """The `user=` that the session was started with."""
        return self._attempt.user or None

    @cached_property
    def values(self) -> Mapping[str, Any]:
        """The `context=` that the run was started with."""
        return cast(dict[str, Any], json.loads(self._attempt.context or "{}"))

    @property
    def idempotency_key(self) -> str:
        """A UUID that is the same for every attempt at this call, and for no other call."""
        attempt = self._attempt
        call = f"{attempt.session_id} {attempt.call} {self._tool} {attempt.arguments}"
        return str(uuid.UUID(bytes=hashlib.sha256(call.encode()).digest()[:16], version=4))

    @property
    def deadline(self) -> datetime:
        """When this attempt will be killed."""
        return datetime.fromtimestamp(self._deadline, UTC)

    def resource(self, resource: Resource[T]) -> T:
        """This process's value of a function decorated with `@resource`."""
        if resource not in self._resources:
            raise DefinitionError(
                f"The resource {resource.name} is not open for tool {self._tool!r}. Define it when "
                "the app is imported, and list it in the tool's `resources=`."
                if isinstance(resource, Resource)
                else "ctx.resource() takes a function that is decorated with @resource."
            )
        return cast(T, self._resources[resource])
