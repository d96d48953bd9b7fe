"""A snapshot of Redis that is dangerous to restore, because writes and go-aheads are in it.

Both are taken from Redis as soon as they are sent. So coordinators and workers are run by turns,
and the snapshot is made when the coordinators have sent some and the workers have yet to look.
"""

import asyncio
import base64
import json
import time
from dataclasses import dataclass, field

from redis.asyncio import Redis

from tests.chaos.journal import AT_MOST_ONCE
from tests.chaos.signals import alone, paused
from toolrail.mailbox import mailbox_name
from toolrail.v1.transport_pb2 import Delivery, Orders

_TURN_SECONDS = 0.06
_PATIENCE_SECONDS = 20


@dataclass
class Snapshot:
    writes: set = field(default_factory=set)
    """The session and label of each queued write that must not run twice."""
    go_aheads: int = 0

    @property
    def is_dangerous(self):
        return bool(self.writes and self.go_aheads)


async def save(cluster, workload):
    def processes(role):
        return [process for each in cluster.free(role) for process in alone(each.service.pid)]

    deadline = time.monotonic() + _PATIENCE_SECONDS
    async with Redis.from_url(cluster.fleet.redis.url) as redis:
        while True:
            workload.top_up()
            with paused(processes("worker")):
                await _end_blocking_pops(redis)
                await asyncio.sleep(_TURN_SECONDS)
                with paused(processes("coordinator")):
                    snapshot = await _look(redis)
                    if snapshot.is_dangerous or time.monotonic() > deadline:
                        await redis.save()
                        # Nothing was taken meanwhile if it is all still there.
                        if await _look(redis) == snapshot:
                            return snapshot
            with paused(processes("coordinator")):
                await asyncio.sleep(_TURN_SECONDS)


async def _end_blocking_pops(redis):
    """A paused worker's last pop would still take a message. This makes it time out."""
    for client in await redis.client_list():
        if "b" in client["flags"]:
            await redis.client_unblock(int(client["id"]))


async def _look(redis):
    snapshot = Snapshot()
    for key in map(bytes.decode, await redis.keys("toolrail.*")):
        if key.startswith(mailbox_name("coordinator")):
            continue
        for message in await redis.lrange(key, 0, -1):
            if key.startswith(mailbox_name("")):
                snapshot.go_aheads += len(Orders.FromString(message).go)
                continue
            (argument,), _, _ = json.loads(json.loads(message)["body"])
            delivery = Delivery.FromString(base64.b64decode(argument))
            if delivery.tool in AT_MOST_ONCE:
                snapshot.writes |= {
                    (attempt.session_id, json.loads(attempt.arguments)["label"])
                    for attempt in delivery.attempts
                }
    return snapshot
