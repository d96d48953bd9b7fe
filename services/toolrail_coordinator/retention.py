"""Deleting sessions: at once, cancelling them first, or by age, leaving those under way.

A session to be deleted at once is first marked as doomed. From then on it takes no input, so
cancelling it comes to an end, and if this coordinator dies any other finishes the job.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.retention_pb2 import Deleted
from toolrail_coordinator.store.database import Database, Row, StoreError
from toolrail_coordinator.store.deletions import Deletions, batches

Post = Callable[[str, str, pb.Event], Awaitable[object]]
"""Puts a command in the inbox of a tenant's session."""

_POLL_SECONDS = 0.05
_SWEEP_SECONDS = 2
_PURGE_EVERY = timedelta(hours=1)

logger = logging.getLogger(__name__)


class Retention:
    def __init__(self, database: Database, post: Post) -> None:
        self._deletions = Deletions(database)
        self._post = post

    async def delete(self, tenant: str, roots: Sequence[Row], *, dry_run: bool) -> Deleted:
        """Return once they are gone."""
        ids = [each.id for each in roots]
        deleted = await self._deletions.count(tenant, ids)
        if not dry_run:
            await self._deletions.doom(tenant, ids)
            cancelled: set[str] = set()
            while left := await self._advance(tenant, roots, cancelled):
                roots = [each for each in roots if each.id in left]
                await asyncio.sleep(_POLL_SECONDS)
        return deleted

    async def purge(self, tenant: str, before: datetime, *, dry_run: bool = False) -> Deleted:
        total, after = Deleted(), "0" * 32
        while old := await self._deletions.old(tenant, before, after):
            after = old[-1].id
            for roots in batches(old):
                if dry_run:
                    some = await self._deletions.count(tenant, roots)
                else:
                    some = await self._deletions.delete(tenant, roots, before)
                total.sessions += some.sessions
                total.events += some.events
        if not dry_run:
            await self._deletions.tidy(tenant, before)
        return total

    async def finish_for_ever(self) -> NoReturn:
        """Take up the deletions whose client or coordinator has gone."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with suppress(StoreError):
                doomed = await self._deletions.doomed()
                for tenant in {each.tenant for each in doomed}:
                    await self._advance(tenant, [e for e in doomed if e.tenant == tenant], set())

    async def purge_for_ever(self, age: timedelta) -> NoReturn:
        while True:
            try:
                for tenant in await self._deletions.tenants():
                    if count := (await self.purge(tenant, datetime.now(UTC) - age)).sessions:
                        logger.info("Purged %d session(s) of the tenant %r.", count, tenant)
            except StoreError as error:
                logger.warning("Cannot purge old sessions, and will try again: %s", error)
            await asyncio.sleep(max(min(_PURGE_EVERY, age / 10).total_seconds(), 1))

    async def _advance(self, tenant: str, roots: Sequence[Row], cancelled: set[str]) -> set[str]:
        """Delete what is at rest, cancel the runs not yet `cancelled`, and give the roots left."""
        for batch in batches(roots):
            await self._deletions.delete(tenant, batch)
        left = await self._deletions.left(tenant, [each.id for each in roots])
        busy = {each.id: each for each in left if each.is_busy}
        for each in busy.values():  # a parent cancels its own children
            if each.parent not in busy and each.run_id not in cancelled:
                cancelled.add(each.run_id)
                cancel = pb.CancelRequested(run_id=each.run_id)
                await asyncio.shield(self._post(tenant, each.id, pb.Event(cancel_requested=cancel)))
        return {each.root for each in left}
