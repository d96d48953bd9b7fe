"""MCP calls that go as one batch."""

import asyncio
import uuid

from tests.rig.fleet import KEY, until
from toolrail.batches import ExecuteOptions
from toolrail.connection import Channels
from toolrail_gateway.callers import Caller
from toolrail_gateway.mcp.lines import Lines
from toolrail_gateway.mcp.parties import Member, Party


async def test_a_cancel_finds_its_call_though_the_batch_is_not_followed(fleet, monkeypatch):
    async def lose_the_stream(*_):
        pass

    monkeypatch.setattr(Party, "_follow", lose_the_stream)
    label, lines, channels = uuid.uuid4().hex, Lines(), Channels(fleet.coordinators[0].address)
    options = ExecuteOptions(agent=None, tools=["read"], conversation=label)
    quick, slow = (
        Member(Caller(channels, KEY), "", options, "read", {"label": label, "seconds": each}, None)
        for each in (0, 60)
    )
    with lines.joined(label, quick), lines.joined(label, slow) as party:
        batch = await until(lambda: party.batch_with(slow))
        await asyncio.wait_for(party.cancel(slow, batch), 10)
        assert [(await each.ended).error for each in (quick, slow)] == [None, "cancelled"]
    await channels.close()
