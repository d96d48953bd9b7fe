"""The Celery worker, which takes a message only when a pool has room. It runs in a thread.

Every use of a private Celery or Kombu hook is in this file, and tests/worker/test_intake.py holds
them to their contract.
"""

import base64
import math
import os
import ssl
import threading
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from celery import Celery, Task, bootsteps
from celery.app.trace import setup_worker_optimizations
from celery.exceptions import InvalidTaskError
from celery.worker.consumer import Consumer
from celery.worker.consumer.tasks import Tasks
from google.protobuf.message import DecodeError
from kombu import Queue
from redis.connection import parse_url

from toolrail.mailbox import plain_redis_url
from toolrail.transport import TASK, queue_name
from toolrail.v1.catalog_pb2 import Tool
from toolrail.v1.transport_pb2 import Delivery
from toolrail_worker.frames import Lane
from toolrail_worker.pools import Pool, Pools

SHARED_CALLS = 4096
_QUEUES_A_CHANNEL, _MOST_CHANNELS = 100, 10
_NO_QUEUE = "toolrail.unused."


@dataclass
class _Tap:
    """Queues that are popped from together."""

    queues: list[Queue] = field(default_factory=list)
    channel: Any = None
    consumer: Any = None


@dataclass
class _Inlet:
    """One pool's queues. Each count is written by one thread only."""

    pool: Pool
    taps: list[_Tap]
    taken: int = 0
    freed: int = 0

    @property
    def held(self) -> int:
        return self.taken - self.freed


class Intake:
    def __init__(self, redis_url: str, worker: str, tenant: str, pools: Pools) -> None:
        self._redis_url = redis_url
        self._worker = worker
        self._processes = pools.processes
        self._tenant = tenant
        self._inlets = [_Inlet(p, _taps_for(p)) for p in pools.all if p.tools or p.can_change]
        self._inlet_of: dict[str, _Inlet] = {}
        self._isolated = [each for each in self._inlets if each.pool.lane == Lane.ISOLATED]
        self._hub: Any = None
        self._is_open = True
        for inlet in self._inlets:
            self._requeue(inlet.pool)
        pools.listeners.append(self._wake)
        pools.on_relisting.append(self._requeue)

    def start(
        self,
        deliver: Callable[[Delivery], object],
        on_ready: Callable[[], object],
        on_death: Callable[[], object],
    ) -> None:
        """The callbacks are called in Celery's thread."""
        if not self._inlets:
            on_ready()
            return
        app = self._app(deliver)
        setup_worker_optimizations(app, self._worker)
        controller = app.WorkController(
            hostname=self._worker,
            pool_cls="solo",
            consumer_cls=_QuickToReconnect,
            ready_callback=lambda _: on_ready(),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )

        def work() -> None:
            try:
                controller.start()
            finally:
                on_death()

        threading.Thread(target=work, name="celery", daemon=True).start()

    def make_room(self, tool: Tool) -> None:
        inlet = self._inlet_of[tool.name]
        inlet.freed += 1
        if self._room(inlet) == 1:
            self._wake()

    def close(self) -> None:
        self._is_open = False

    @property
    def is_waiting_for_a_message(self) -> bool:
        return any(t.channel and t.channel._in_poll for each in self._inlets for t in each.taps)

    def _requeue(self, pool: Pool) -> None:
        (inlet,) = (each for each in self._inlets if each.pool is pool)
        self._inlet_of.update({tool.name: inlet for tool in pool.tools})
        names = [queue_name(self._tenant, tool) for tool in pool.tools]
        for place, tap in enumerate(inlet.taps):
            its = [each for each in names if zlib.crc32(each.encode()) % len(inlet.taps) == place]
            # Given none, Celery would take from its default queue, which may be the app's own.
            its = its or [_NO_QUEUE + str(id(tap))]
            tap.queues = [Queue(name, no_declare=True, no_ack=True) for name in its]
            if self._hub:
                self._hub.call_soon(_consume_its_queues, tap)

    def _app(self, deliver: Callable[[Delivery], object]) -> Any:
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]  # they are the app's, and would override ours
        app: Any = Celery("toolrail", set_as_current=False, fixups=[])
        app.conf.update(
            **broker_settings(self._redis_url),
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            broker_transport_options={
                "ack_emulation": False,  # Celery's redelivery could run a write twice
                "priority_steps": [0],
                "socket_timeout": 5,
                "socket_connect_timeout": 3,
                "health_check_interval": 3,
            },
            accept_content=["json"],
            task_queues=self._inlets[0].taps[0].queues,
            task_ignore_result=True,
            worker_enable_remote_control=False,
            worker_disable_rate_limits=True,
            worker_prefetch_multiplier=0,
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )

        def take(message: Any, *_: object) -> None:
            try:
                delivery = Delivery.FromString(base64.b64decode(message.decode()[0][0]))
                self._inlet_of[delivery.tool].taken += len(delivery.attempts)
            except (DecodeError, LookupError, TypeError, ValueError) as error:
                raise InvalidTaskError("It is not a delivery for one of our tools.") from error
            deliver(delivery)

        class Deliver(Task):  # type: ignore[type-arg]
            """Celery's own strategy keeps books on a task's run, and ours only hands it over."""

            name = TASK

            def start_strategy(self, *_: object, **__: object) -> Callable[..., None]:
                return take

        app.register_task(Deliver())
        open_inlets = self._open_inlets

        class Inlets(bootsteps.StartStopStep):
            requires = (Tasks,)

            def start(self, parent: Any) -> None:
                open_inlets(parent)

        app.steps["consumer"].add(Inlets)
        return app

    def _open_inlets(self, consumer: Any) -> None:
        """Give each tap a channel of its own, at every connection. The first has Celery's."""
        self._hub = consumer.hub
        (inlet, first), *others = [(each, tap) for each in self._inlets for tap in each.taps]
        self._throttle(inlet, first, consumer.task_consumer.channel)
        first.consumer = consumer.task_consumer
        for its_inlet, tap in others:
            self._throttle(its_inlet, tap, consumer.connection.channel())
            tap.consumer = consumer.app.amqp.TaskConsumer(
                tap.channel, queues=tap.queues, on_message=consumer.create_task_handler()
            )
            tap.consumer.consume()
        if inlet.pool.can_change:  # Celery knows only the queues that it was started with
            _consume_its_queues(first)

    def _throttle(self, inlet: _Inlet, tap: _Tap, channel: Any) -> None:
        def can_consume() -> bool:
            # A pop that has been sent is always read, or its message would be stranded here.
            is_ready = self._is_open and bool(inlet.pool.runners)
            return (is_ready and self._room(inlet) > 0) or bool(channel._in_poll)

        tap.channel, channel.qos.can_consume = channel, can_consume

    def _room(self, inlet: _Inlet) -> int:
        if inlet.pool.lane == Lane.SHARED:
            return SHARED_CALLS - inlet.held
        in_all = sum(each.held for each in self._isolated)
        return min(inlet.pool.most - inlet.held, self._processes - in_all)

    def _wake(self) -> None:
        if self._hub:
            self._hub.call_soon(lambda: None)  # it then looks again


def _taps_for(pool: Pool) -> list[_Tap]:
    """A pop costs Redis and us in proportion to its queues, so many are split among several.

    Each tap may take one message too many, which only the shared lane has room for.
    """
    wanted = math.ceil(len(pool.tools) / _QUEUES_A_CHANNEL) if pool.lane == Lane.SHARED else 1
    return [_Tap() for _ in range(min(max(wanted, 1), _MOST_CHANNELS))]


def _consume_its_queues(tap: _Tap) -> None:
    wanted = {each.name: each for each in tap.queues}
    had = {each.name for each in tap.consumer.queues}
    for name in had - wanted.keys():
        tap.consumer.cancel_by_queue(name)
    for name in wanted.keys() - had:
        tap.consumer.add_queue(wanted[name])
    tap.consumer.consume()


class _QuickToReconnect(Consumer):
    """Celery's own waits between tries grow to half a minute."""

    def ensure_connected(self, conn: Any) -> Any:
        return conn.ensure_connection(interval_start=0.1, interval_step=0.1, interval_max=0.5)


def broker_settings(redis_url: str) -> dict[str, Any]:
    """Celery's settings for a URL as redis-py reads it."""
    options: dict[str, Any] = dict(parse_url(plain_redis_url(redis_url)))  # type: ignore[no-untyped-call]
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if password else "", options.get("db", 0)
    if "path" in options:
        url = f"redis+socket://{login}{quote(options['path'])}?virtual_host={database}"
        return {"broker_url": url}
    host = options.get("host", "localhost")
    host = f"[{host}]" if ":" in host else host
    settings: dict[str, Any] = {
        "broker_url": f"redis://{login}{host}:{options.get('port', 6379)}/{database}"
    }
    if redis_url.startswith("rediss:"):  # Kombu would not check the certificate unless told to
        given = {name: value for name, value in options.items() if name.startswith("ssl_")}
        settings["broker_use_ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **given}
    return settings
