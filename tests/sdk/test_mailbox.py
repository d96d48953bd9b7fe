import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.rig.fleet import until
from toolrail import mailbox as mailboxes
from toolrail.lifetime import background
from toolrail.mailbox import Mailbox, mailbox_name


@asynccontextmanager
async def running(url, name):
    mailbox, received = Mailbox(url, name), []
    async with background(mailbox.run(received.append)):
        yield mailbox, received
    await mailbox.close()


@pytest.mark.parametrize("rule", ["+client|reply", "-client|reply"])
async def test_mail_arrives_whole_and_in_order_whether_or_not_replies_can_be_off(own_fleet, rule):
    await own_fleet.redis_command("ACL", "SETUSER", "default", rule)
    url = own_fleet.redis.url
    sent = [b"%d" % number * (50_000 if number % 7 == 0 else 1) for number in range(100)]
    async with running(url, "a") as (sender, _), running(url, "b") as (_, received):
        for mail in sent:
            sender.send("b", mail)
            await asyncio.sleep(0)
        await until(lambda: len(received) == len(sent))
    assert received == sent


async def test_pushes_that_vanish_unanswered_are_noticed(own_fleet, monkeypatch, caplog):
    monkeypatch.setattr(mailboxes, "_PATIENCE_SECONDS", 1)
    monkeypatch.setattr(mailboxes, "_ECHO_SECONDS", 0.05)
    await own_fleet.redis_command("ACL", "SETUSER", "default", "-lpush")
    async with running(own_fleet.redis.url, "a") as (mailbox, received):
        await until(lambda: "Lost Redis" in caplog.text)
        await own_fleet.redis_command("ACL", "SETUSER", "default", "+lpush")
        await until(lambda: "Redis is back" in caplog.text)
        await until(lambda: mailbox.send("a", b"again") or received)
    assert set(received) == {b"again"}


async def test_a_list_that_nobody_empties_expires(own_fleet):
    async def expires():
        return await own_fleet.redis_command("TTL", mailbox_name("gone")) > 0

    async with running(own_fleet.redis.url, "a") as (mailbox, _):
        mailbox.send("gone", b"mail")
        await until(expires)
    assert await own_fleet.redis_command("LRANGE", mailbox_name("gone"), 0, -1) == [b"mail"]
