"""A tenant's use of the models: measured, and held to its quota of tokens.

Every request passes here, a summary's, a sub-agent's and a trial's too. One that is under way is
never cut short, so the quota is passed by at most the requests that were open when it was reached.
"""

import time
from collections.abc import Callable
from functools import partial

from toolrail_coordinator.core.replies import ModelError, Reply
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.store.quotas import QuotaError, Quotas
from toolrail_coordinator.surroundings import Model, Wrapping

_BYTES_A_TOKEN = 4


async def model_for(parts: Parts, tenant: str, name: str) -> Model:
    client = await parts.models.get(name)
    model: Model = client
    if parts.metrics:
        model = _Measured(model, partial(parts.metrics.count_request, tenant, client.name))
    if not parts.quotas.counts_tokens(tenant):
        return model
    try:
        parts.quotas.check_tokens(tenant)
    except QuotaError as error:
        raise ModelError(str(error), transient=False) from error
    return _Counted(model, parts.quotas, tenant)


class _Measured(Wrapping):
    def __init__(self, model: Model, count: Callable[[float, Reply | None], None]) -> None:
        super().__init__(model)
        self._count = count

    async def complete(
        self,
        body: bytes,
        session: Session,
        traceparent: str,
        reply: Reply,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        began = time.monotonic()
        try:
            await self._model.complete(body, session, traceparent, reply, on_progress)
        except ModelError:
            self._count(time.monotonic() - began, None)
            raise
        self._count(time.monotonic() - began, reply)


class _Counted(Wrapping):
    def __init__(self, model: Model, quotas: Quotas, tenant: str) -> None:
        super().__init__(model)
        self._quotas, self._tenant = quotas, tenant

    async def complete(
        self,
        body: bytes,
        session: Session,
        traceparent: str,
        reply: Reply,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        try:
            await self._model.complete(body, session, traceparent, reply, on_progress)
        finally:
            self._quotas.spend(self._tenant, _tokens(body, reply))


def _tokens(body: bytes, reply: Reply) -> int:
    """A reply that was cancelled or broke off has no usage, and was not free."""
    if reported := reply.usage.prompt_tokens + reply.usage.completion_tokens:
        return reported
    return (len(body) + reply.size) // _BYTES_A_TOKEN if reply.size or reply.calls else 0
