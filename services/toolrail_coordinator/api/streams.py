"""How many requests a tenant may hold open on one coordinator."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from grpc import StatusCode

from toolrail.roles import Role, callers_of
from toolrail_coordinator.api.refusals import RefusalError


class Streams:
    """Each kind is counted apart, so that watchers cannot keep out workers or waiting callers."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._open: Counter[tuple[str, str]] = Counter()

    def counter(self, method: Any) -> Callable[[str, Any], AbstractContextManager[None]]:
        """Given a tenant and its request to the method, counts that for the length of a block."""
        if method.server_streaming or method.client_streaming:
            kind = "transfers" if Role.WORKER in callers_of(method.name) else "streams"
            return lambda tenant, _: self._one_more(tenant, kind)
        return lambda tenant, request: (
            self._one_more(tenant, "waits") if getattr(request, "wait", False) else nullcontext()
        )

    @contextmanager
    def _one_more(self, tenant: str, kind: str) -> Iterator[None]:
        if self._open[tenant, kind] >= self._most:
            raise RefusalError(
                StatusCode.RESOURCE_EXHAUSTED,
                f"The tenant is at its limit of {self._most:,} open {kind} on this coordinator. "
                "Close some, add coordinators, or raise TOOLRAIL_MAX_STREAMS.",
            )
        self._open[tenant, kind] += 1
        try:
            yield
        finally:
            self._open[tenant, kind] -= 1
