"""Mail between coordinators and workers, through Redis lists. Not a public interface.

Each word to or from Redis wakes a process, which costs more than the mail does. So pushes ask for
no reply, and pops are asked for several at a time.
"""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

from google.protobuf.message import DecodeError
from redis import RedisError, ResponseError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from toolrail.errors import SetupError, without_password, without_password_of
from toolrail.lifetime import background
from toolrail.transport import BEAT_SECONDS

_TTL_SECONDS = 60
_PATIENCE_SECONDS = 5
_ECHO_SECONDS = 2
_POPS = 8
"""Those of a broken connection could take our mail, so in all they end within our patience."""

logger = logging.getLogger(__name__)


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
                socket_timeout=_PATIENCE_SECONDS,
                socket_connect_timeout=3,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            cause = without_password_of(url, error)
            raise SetupError(f"TOOLRAIL_REDIS_URL is not a Redis URL. {cause}.") from None
        self._outgoing: defaultdict[str, list[bytes]] = defaultdict(list)
        self._expiry_due: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._echoed = asyncio.Event()
        self._heard_at = 0.0
        self._is_lost = False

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

    async def run(self, receive: Callable[[bytes], None]) -> NoReturn:
        while True:
            try:
                async with (
                    self._connection() as inward,
                    self._connection() as outward,
                    background(self._send(outward), _ignore_replies(outward), self._echo()),
                ):
                    await self._receive(inward, receive)
            except (RedisError, OSError) as error:
                if not self._is_lost:
                    cause = str(error) or "it did not answer"
                    logger.warning("Lost Redis, and will keep trying: %s", cause)
                self._is_lost, self._heard_at = True, 0
                self._outgoing.clear()
                await asyncio.sleep(0.2)

    async def close(self) -> None:
        await self.redis.aclose()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        connection = self.redis.connection_pool.make_connection()
        try:
            await connection.connect()
            connection.socket_timeout = None  # `_echo` does that for both, with no timer a mail
            yield connection
        finally:
            await connection.disconnect(nowait=True)

    async def _receive(self, connection: Any, receive: Callable[[bytes], None]) -> NoReturn:
        pop = ("BLMPOP", BEAT_SECONDS, 1, self._name, "RIGHT", "COUNT", 256)
        pops = connection.pack_commands([pop] * _POPS)
        while True:
            await connection.send_packed_command(pops, check_health=False)
            for _ in range(_POPS):
                popped = await connection.read_response()
                self._heard_at = time.monotonic()
                for mail in popped[1] if popped else ():
                    self._open(mail, receive)

    def _open(self, mail: bytes, receive: Callable[[bytes], None]) -> None:
        if not mail:
            self._echoed.set()
            return
        try:
            receive(mail)
        except DecodeError:
            logger.warning("Dropped mail that is not Toolrail's. Who else uses this Redis?")

    async def _send(self, connection: Any) -> NoReturn:
        commands: list[tuple[Any, ...]] = [("CLIENT", "REPLY", "OFF")]
        while True:
            await self._wake.wait()
            self._wake.clear()
            for key, values in self._outgoing.items():
                commands.append(("LPUSH", key, *values))
                if self._is_expiry_due(key):
                    commands.append(("EXPIRE", key, _TTL_SECONDS, "NX"))
            self._outgoing.clear()
            packed, commands = connection.pack_commands(commands), []
            await connection.send_packed_command(packed, check_health=False)

    async def _echo(self) -> NoReturn:
        """An empty mail to ourselves shows that both connections work."""
        while True:
            self._echoed.clear()
            self.push(self._name, b"")
            for _ in range(_PATIENCE_SECONDS):  # one by one, so that our own pause counts as one
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self._echoed.wait()
            if not self._echoed.is_set():
                raise TimeoutError
            if self._is_lost:
                logger.warning("Redis is back.")
                self._is_lost = False
            await asyncio.sleep(_ECHO_SECONDS)

    def _is_expiry_due(self, key: str) -> bool:
        """A list that nobody empties must not stay for ever. Once a beat is enough to say so."""
        now = time.monotonic()
        if now < self._expiry_due.get(key, 0):
            return False
        self._expiry_due = {key: due for key, due in self._expiry_due.items() if due > now}
        self._expiry_due[key] = now + BEAT_SECONDS / 2
        return True


async def _ignore_replies(connection: Any) -> NoReturn:
    """A hosted Redis may refuse to switch them off."""
    while True:
        with suppress(ResponseError):
            await connection.read_response()
