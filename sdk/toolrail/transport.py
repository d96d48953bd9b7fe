"""What coordinators and workers must agree on to talk through Redis. Not a public interface."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from google.protobuf.message import DecodeError
from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from toolrail.errors import SetupError, without_password, without_password_of
from toolrail.lifetime import background
from toolrail.v1.catalog_pb2 import Tool

TASK = "toolrail.deliver"
"""The one Celery task. Its argument is a `Delivery`, in base64."""

BEAT_SECONDS = 0.5
"""How often a worker reports every attempt that it holds."""

START_WINDOW_SECONDS = 3.0
"""A worker starts an attempt this soon after asking for its go-ahead, or not at all."""

KILL_SECONDS = 2.0
"""An attempt is dead this long after its deadline, in either lane, whatever else is paused."""

LARGE_BYTES = 2**18
"""A larger attempt or outcome is staged in Postgres, and only its ticket goes through Redis."""

RESERVED_TENANTS = ("mail", "unused")
"""Their queues' names would begin like those of other lists."""

_MAILBOX_TTL_SECONDS = 60

logger = logging.getLogger(__name__)


def queue_name(tenant: str, tool: Tool) -> str:
    """A Celery queue for each contract, so that one tool's backlog is not another's."""
    return f"toolrail.{tenant}.{tool.name}.{tool.contract}"


def mailbox_name(process: str) -> str:
    return f"toolrail.mail.{process}"


def plain_redis_url(url: str) -> str:
    """Celery's manual spells `ssl_cert_reqs=CERT_REQUIRED`, and redis-py takes only `required`."""
    return re.sub(r"(?<=[?&]ssl_cert_reqs=)CERT_(\w+)", lambda found: found[1].lower(), url)


class Mailbox:
    """One process's Redis list, and its way of pushing to other lists. Sending may lose mail."""

    def __init__(self, url: str, process: str) -> None:
        self._url = url
        self._name = mailbox_name(process)
        try:
            self.redis: Any = Redis.from_url(
                plain_redis_url(url),
                socket_timeout=5,
                socket_connect_timeout=3,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            cause = without_password_of(url, error)
            raise SetupError(f"TOOLRAIL_REDIS_URL is not a Redis URL. {cause}.") from None
        self._outgoing: defaultdict[str, list[bytes]] = defaultdict(list)
        self._expiry_due: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._heard_at = 0.0

    async def check(self) -> None:
        try:
            await self.redis.lmpop(1, self._name, direction="RIGHT")
        except (RedisError, OSError, TypeError, ValueError) as error:  # the last two: its options
            cause = without_password_of(self._url, error).rstrip(".")
            remedy = "Check that Redis 7 or later is running there, and TOOLRAIL_REDIS_URL."
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                remedy = "Check the name in TOOLRAIL_REDIS_URL, and add ssl_ca_certs=FILE for a CA."
            raise SetupError(
                f"Cannot use Redis at {without_password(self._url)}: {cause}. {remedy}"
            ) from None

    async def warn_if_saved(self) -> None:
        with suppress(RedisError, OSError):  # a hosted Redis may not say
            settings = await self.redis.config_get("save", "appendonly")
            if settings.get("save") or settings.get("appendonly") == "yes":
                logger.warning(
                    "Redis saves to disk, where the context values of queued calls may then stay. "
                    'Toolrail needs none of it kept: run Redis with --save "" --appendonly no.'
                )

    @property
    def connected(self) -> bool:
        """Whether mail sent to us lately would have been read by now."""
        return time.monotonic() - self._heard_at < 2 * BEAT_SECONDS

    def send(self, process: str, mail: bytes) -> None:
        self.push(mailbox_name(process), mail)

    def push(self, key: str, value: bytes) -> None:
        self._outgoing[key].append(value)
        self._wake.set()

    async def run(self, receive: Callable[[bytes], None]) -> None:
        async with background(self._send_for_ever()):
            await self._receive_for_ever(receive)

    async def close(self) -> None:
        await self.redis.aclose()

    async def _receive_for_ever(self, receive: Callable[[bytes], None]) -> NoReturn:
        failing = False
        while True:
            try:
                popped = await self.redis.blmpop(
                    BEAT_SECONDS, 1, self._name, direction="RIGHT", count=256
                )
            except (RedisError, OSError) as error:
                if not failing:
                    logger.warning("Lost Redis, and will keep trying: %s", error)
                failing, self._heard_at = True, 0
                await asyncio.sleep(0.2)
                continue
            if failing:
                logger.warning("Redis is back.")
            failing, self._heard_at = False, time.monotonic()
            for mail in popped[1] if popped else ():
                try:
                    receive(mail)
                except DecodeError:
                    logger.warning("Dropped mail that is not Toolrail's. Who else uses this Redis?")

    async def _send_for_ever(self) -> NoReturn:
        while True:
            await self._wake.wait()
            self._wake.clear()
            outgoing, self._outgoing = self._outgoing, defaultdict(list)
            pipeline = self.redis.pipeline(transaction=False)
            for key, values in outgoing.items():
                pipeline.lpush(key, *values)
                if self._is_expiry_due(key):
                    pipeline.expire(key, _MAILBOX_TTL_SECONDS, nx=True)
            try:
                await pipeline.execute()
            except (RedisError, OSError) as error:
                logger.debug("Dropped mail: %s", error)
                await asyncio.sleep(0.2)

    def _is_expiry_due(self, key: str) -> bool:
        """A list that nobody empties must not stay for ever. Once a beat is enough to say so."""
        now = time.monotonic()
        if now < self._expiry_due.get(key, 0):
            return False
        self._expiry_due = {key: due for key, due in self._expiry_due.items() if due > now}
        self._expiry_due[key] = now + BEAT_SECONDS / 2
        return True
