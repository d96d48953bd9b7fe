"""A coordinator, put together from its settings."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NoReturn

from toolrail.lifetime import Shutdown, background
from toolrail.mailbox import Mailbox
from toolrail.telemetry import exporting, exports
from toolrail.tls import ServerTls
from toolrail.v1.transport_pb2 import Report
from toolrail_coordinator.admission import Admission
from toolrail_coordinator.api.server import check_port, serve
from toolrail_coordinator.api.turning import TurningService
from toolrail_coordinator.dispatch.dispatcher import Dispatcher
from toolrail_coordinator.model.models import Models
from toolrail_coordinator.owner import TICK_SECONDS, Owner
from toolrail_coordinator.parts import Parts
from toolrail_coordinator.patience import checking_apart
from toolrail_coordinator.relay import Relay
from toolrail_coordinator.retention import Retention
from toolrail_coordinator.sealing import Sealer
from toolrail_coordinator.settings import Settings
from toolrail_coordinator.signals import Signals
from toolrail_coordinator.store import schema
from toolrail_coordinator.store.breakers import Breakers
from toolrail_coordinator.store.catalogs import Catalogs
from toolrail_coordinator.store.database import Database, StoreError
from toolrail_coordinator.store.keys import Keyring, open_keyring
from toolrail_coordinator.store.leases import Leases
from toolrail_coordinator.store.locks import Locks
from toolrail_coordinator.store.quotas import Quotas
from toolrail_coordinator.store.rates import Rates
from toolrail_coordinator.store.restores import notice_restore
from toolrail_coordinator.store.staging import Staging
from toolrail_coordinator.store.writer import CONNECTION_SETUP, Writer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Coordinator:
    service: TurningService
    owner: Owner
    catalogs: Catalogs
    keyring: Keyring
    max_streams: int


async def coordinate(
    settings: Settings, host: str, port: int, tls: ServerTls | None, drain_seconds: float
) -> None:
    check_port(host, port)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    async with open_coordinator(settings) as coordinator:
        shown = f"tls://{address}" if tls else address
        greet = partial(logger.info, "The coordinator is listening on %s.", shown)
        await serve_until_stopped(coordinator, address, drain_seconds, greet, tls)


async def serve_until_stopped(
    coordinator: Coordinator,
    address: str,
    drain_seconds: float,
    on_ready: Callable[[], None],
    tls: ServerTls | None = None,
) -> None:
    """On SIGTERM, refuse new runs and finish those under way. Any that remain are handed over."""
    shutdown = Shutdown(drain_seconds)
    service, keyring = coordinator.service, coordinator.keyring
    async with serve(service, keyring, address, tls, coordinator.max_streams) as server:
        on_ready()
        await shutdown.asked.wait()
        await server.stop_being_ready()
        await shutdown.drain(coordinator.owner.drain())


@asynccontextmanager
async def open_coordinator(settings: Settings) -> AsyncIterator[Coordinator]:
    """Work for the length of the block. If a background task dies, so does the block.

    Raises:
        SetupError: Postgres, Redis or the model cannot be used.
    """
    me = f"coordinator-{secrets.token_hex(6)}"
    async with AsyncExitStack() as stack:
        stack.enter_context(exporting("coordinator"))
        stack.enter_context(checking_apart())
        database, upkeep = Database(settings.database_url), Database(settings.database_url, 3)
        appending = Database(settings.database_url, 1, setup=CONNECTION_SETUP)
        for each in (database, upkeep, appending):
            stack.push_async_callback(each.close)
        mailbox = Mailbox(settings.redis_url, me)
        stack.push_async_callback(mailbox.close)
        models = Models(settings.models, settings.secret)
        stack.push_async_callback(models.close)
        await schema.check(database)
        await notice_restore(database)
        await mailbox.check()
        await mailbox.warn_if_saved()
        await models.connect()
        keyring = await stack.enter_async_context(open_keyring(upkeep, settings.keys))

        catalogs, signals = Catalogs(upkeep), Signals()
        breakers, staging = Breakers(database), Staging(database)
        dispatcher = Dispatcher(mailbox, me, catalogs, staging, settings.worker_wait_seconds)
        metrics = None
        if exports("metrics"):
            from toolrail_coordinator.observing.metrics import Metrics

            metrics = Metrics(dispatcher.queue_depths, breakers.states)
        parts = Parts(
            database=database,
            writer=Writer(appending),
            catalogs=catalogs,
            locks=Locks(upkeep, me),
            rates=Rates(database),
            quotas=Quotas(database),
            breakers=breakers,
            staging=staging,
            dispatcher=dispatcher,
            models=models,
            sealer=Sealer(settings.secret),
            signals=signals,
            worker_wait_seconds=settings.worker_wait_seconds,
            metrics=metrics,
            is_tracing=exports("traces"),
        )
        leases = Leases(database, me)
        admission = Admission(settings.max_runs, settings.admission_seconds)
        owner = Owner(me, parts, leases, Leases(upkeep, me), mailbox, admission)
        relay = Relay(me, database, mailbox, signals, owner)
        retention, days = Retention(database, owner.post), settings.retention_days

        def receive(mail: bytes) -> None:
            report = Report.FromString(mail)
            if report.progress:
                parts.dispatcher.receive(report, owner.log_late_outcome)
                return
            relay.receive(report)
            for session_id in report.nudges:
                owner.nudge(session_id)

        await owner.renew()
        await catalogs.refresh()
        await parts.quotas.refresh()
        async with background(
            mailbox.run(receive),
            parts.writer.run(),
            parts.locks.run(),
            parts.staging.discard_for_ever(),
            parts.staging.sweep_for_ever(),
            parts.dispatcher.run(),
            relay.run(),
            owner.run(),
            _keep_fresh(parts, upkeep),
            retention.finish_for_ever(),
            *([retention.purge_for_ever(timedelta(days))] if days else []),
        ):
            try:
                yield Coordinator(
                    TurningService(parts, owner, leases),
                    owner,
                    catalogs,
                    keyring,
                    settings.max_streams,
                )
            finally:
                await owner.hand_over()
                with suppress(StoreError, TimeoutError):  # store the last tokens
                    await asyncio.wait_for(parts.quotas.refresh(), 1)


async def _keep_fresh(parts: Parts, upkeep: Database) -> NoReturn:
    """Pick up what other coordinators have written to the tables that we cache.

    Raises:
        SetupError: A migration has left this coordinator behind.
    """
    while True:
        with suppress(StoreError):
            await schema.check_not_too_old(upkeep)
            await notice_restore(upkeep)
            await parts.breakers.refresh()
            await parts.catalogs.refresh()
            await parts.quotas.refresh()
        await asyncio.sleep(TICK_SECONDS)
