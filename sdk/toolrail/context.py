"""What a tool knows about the call that it is running."""

import hashlib
import json
import math
import uuid
from collections.abc import Awaitable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar, cast

from toolrail.errors import DefinitionError
from toolrail.hosts import Host, LocalHost
from toolrail.marks import unmarked
from toolrail.memory import Memory
from toolrail.payloads import storable, to_json
from toolrail.resources import Resource
from toolrail.scrubbing import memory_scrubber, scrubber_for
from toolrail.v1.event_pb2 import CallProgress
from toolrail.v1.transport_pb2 import Attempt

T = TypeVar("T")

MAX_CHECKPOINT_BYTES = 2**16
_PROGRESS_CHARACTERS = 500


class Context:
    """A tool gets one in any parameter that is hinted `Context`. The model never sees it."""

    def __init__(
        self,
        tool: str,
        attempt: Attempt,
        deadline: float,
        resources: Mapping[Resource[Any], Any],
        host: Host | None = None,
    ) -> None:
        self._tool = tool
        self._attempt = attempt
        self._deadline = deadline
        self._resources = resources
        self._host = host or LocalHost()
        self._checkpoint: str | None = None
        self._scrubber = scrubber_for(attempt)
        self.memory = Memory(attempt.memory, memory_scrubber(attempt))
        self.last_progress: CallProgress | None = None
        self.missed_resource: Resource[Any] | None = None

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
        values = json.loads(self._attempt.context or "{}", object_hook=unmarked)
        return cast(dict[str, Any], values)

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

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Tell watchers how far the call has got, with `fraction` from 0 to 1. It never waits."""
        words = storable(self._scrubber.scrub(str(message))[:_PROGRESS_CHARACTERS])
        progress = CallProgress(call=self._attempt.call, message=words)
        if fraction is not None and not math.isnan(fraction):
            progress.fraction = min(max(float(fraction), 0), 1)
        self.last_progress = progress
        self._host.progress(progress)

    def checkpoint(self, value: Any) -> Awaitable[None]:
        """Commit a JSON value for this call's next attempt and its `on_cancel`. None clears it.

        Await it in an `async` tool. Elsewhere it returns once the value is committed.
        """
        if self._attempt.is_check or self._attempt.is_hook:
            raise DefinitionError("A check or a hook cannot call ctx.checkpoint(). Only tools can.")
        text = "" if value is None else to_json(value)
        if (size := len(text.encode())) > MAX_CHECKPOINT_BYTES:
            raise ValueError(
                f"A checkpoint of {size:,} bytes is past the limit of "
                f"{MAX_CHECKPOINT_BYTES // 2**10} KiB. Save an id, and keep the rest elsewhere."
            )
        self._checkpoint = text
        return self._host.checkpoint(self._scrubber.stow(text))

    @property
    def last_checkpoint(self) -> Any:
        """What any attempt at this call last gave `checkpoint`, read back from JSON, or None."""
        text = self._attempt.checkpoint if self._checkpoint is None else self._checkpoint
        return json.loads(self._scrubber.restore(text)) if text else None

    def resource(self, resource: Resource[T]) -> T:
        """This process's value of a function decorated with `@resource`."""
        if not isinstance(resource, Resource):
            raise DefinitionError(
                "ctx.resource() takes a function that is decorated with @resource."
            )
        try:
            return cast(T, self._resources[resource])
        except KeyError:
            self.missed_resource = resource
        raise DefinitionError(
            f"The resource {resource.name} is not open for tool {self._tool!r}. Define it when "
            "the app is imported, and list it in the tool's `resources=`."
        )
