"""Putting attempts on Celery's queues, and noticing when a queue has lost one."""

import asyncio
import base64
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NoReturn

from redis import RedisError

from toolrail.mailbox import Mailbox
from toolrail.transport import BEAT_SECONDS, TASK, queue_name
from toolrail.v1.transport_pb2 import Delivery
from toolrail_coordinator.dispatch.flight import Flight
from toolrail_coordinator.lull import lull

_BATCH_ATTEMPTS = 64
_BATCH_BYTES = 2**20
_MISSING_BEATS = 3
"""A message that left its queue this long ago, with no word from any worker, is sent again."""
_QUEUE_TTL_SECONDS = 60


def celery_message(queue: str, task_id: str, delivery: Delivery) -> bytes:
    """A task in Celery's message protocol 2, as Kombu stores it in Redis.

    Celery's own producer blocks, and would cost more than all the rest of a step.
    """
    argument = base64.b64encode(delivery.SerializeToString()).decode()
    message = {
        "body": f'[["{argument}"],{{}},{{}}]',
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"lang": "py", "task": TASK, "id": task_id},
        "properties": {
            "delivery_tag": task_id,
            "delivery_info": {"exchange": "", "routing_key": queue},
        },
    }
    return json.dumps(message).encode()


@dataclass(slots=True)
class _Parcel:
    message: bytes
    flights: Sequence[Flight]
    sent_at: float
    missing_beats: int = 0


class Queues:
    def __init__(self, mailbox: Mailbox, coordinator: str, has_lease: Callable[[], bool]) -> None:
        self._mailbox = mailbox
        self._me = coordinator
        self._has_lease = has_lease
        self._serials = count()
        self._unsent: defaultdict[str, list[Flight]] = defaultdict(list)
        self._has_unsent = asyncio.Event()
        self._parcels: defaultdict[str, list[_Parcel]] = defaultdict(list)

    def put(self, flight: Flight) -> None:
        """Send it with every other attempt at its tool that comes up before the next lull."""
        self._has_unsent.set()
        flight.is_queued = True
        self._unsent[queue_name(flight.tenant, flight.tool)].append(flight)

    async def send_for_ever(self) -> NoReturn:
        while True:
            await self._has_unsent.wait()
            await lull()
            self._has_unsent.clear()
            self._flush()

    async def sweep_for_ever(self) -> NoReturn:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            for queue in list(self._parcels):
                with suppress(RedisError, OSError):
                    await self._sweep(queue)

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, defaultdict(list)
        sent_at = time.time()
        if not self._has_lease():  # an old message must ask before it runs
            sent_at = 0
        for queue, flights in unsent.items():
            # One whose session was lost since `put` would go out under a lease renewed since.
            for batch in _batches([each for each in flights if each.is_queued]):
                delivery = Delivery(
                    coordinator=self._me,
                    tool=batch[0].tool.name,
                    sent_at=sent_at,
                    attempts=[flight.message for flight in batch],
                )
                message = celery_message(queue, f"{self._me}.{next(self._serials)}", delivery)
                self._mailbox.push(queue, message)
                self._parcels[queue].append(_Parcel(message, batch, time.monotonic()))

    async def _sweep(self, queue: str) -> None:
        redis, parcels = self._mailbox.redis, self._parcels[queue]
        unwanted = [each for each in parcels if all(f.was_never_taken for f in each.flights)]
        parcels[:] = [each for each in parcels if any(f.is_queued for f in each.flights)]
        if not parcels:
            del self._parcels[queue]
        for parcel in unwanted:
            await redis.lrem(queue, -1, parcel.message)

        overdue = time.monotonic() - BEAT_SECONDS
        for parcel in [each for each in parcels if each.sent_at < overdue]:
            if await redis.lpos(queue, parcel.message, rank=-1) is not None:
                await redis.expire(queue, _QUEUE_TTL_SECONDS)
                return  # a queue keeps its order, so the later ones are there too
            parcel.missing_beats += 1
            if parcel.missing_beats == _MISSING_BEATS:
                lost, parcel.flights = parcel.flights, ()
                for flight in lost:
                    if flight.is_queued:
                        self.put(flight)


def _batches(flights: Sequence[Flight]) -> Iterator[list[Flight]]:
    """An isolated attempt travels alone, so that whichever worker has a free process takes it."""
    batch: list[Flight] = []
    size = 0
    for flight in flights:
        batch.append(flight)
        size += flight.message.ByteSize()
        if flight.tool.isolated or len(batch) == _BATCH_ATTEMPTS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
