import base64
import json
import math
import uuid

import pytest

from tests.rig.fleet import until
from toolrail.lifetime import background
from toolrail.mailbox import Mailbox
from toolrail.transport import queue_name
from toolrail.v1.catalog_pb2 import Tool
from toolrail.v1.transport_pb2 import Attempt, Delivery
from toolrail_coordinator.dispatch.dispatcher import Dispatcher
from toolrail_coordinator.dispatch.flight import Flight
from toolrail_coordinator.store.catalogs import Catalogs


@pytest.mark.parametrize("give_up", [Dispatcher.disown, Dispatcher.close, Dispatcher.stop])
async def test_an_attempt_that_is_given_up_before_it_leaves_is_never_sent(fleet, give_up):
    """A coordinator that wakes from a pause renews its lease as it hears what it has lost."""
    tool, tenant = Tool(name="unserved"), uuid.uuid4().hex
    lost, kept = (Flight(tenant, tool, Attempt(token=t), is_gated=True) for t in (b"lost", b"kept"))
    mailbox = Mailbox(fleet.redis.url, tenant)
    dispatcher = Dispatcher(mailbox, tenant, Catalogs(None), None, worker_wait=60)
    dispatcher.send(lost)
    dispatcher.send(kept)
    give_up(dispatcher, lost)
    dispatcher.leased_until = math.inf
    async with background(mailbox.run(lambda _: None), dispatcher.run()):
        message = await until(lambda: fleet.redis_command("RPOP", queue_name(tenant, tool)))
    await mailbox.close()

    (argument,), *_ = json.loads(json.loads(message)["body"])
    attempts = Delivery.FromString(base64.b64decode(argument)).attempts
    assert [each.token for each in attempts] == [b"kept"]
