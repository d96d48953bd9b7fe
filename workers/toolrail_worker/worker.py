"""A worker, put together from its settings."""

import asyncio
import logging
import os
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from toolrail.connection import Connection
from toolrail.errors import RequestError, SetupError
from toolrail.lifetime import Shutdown, background, first
from toolrail.mailbox import Mailbox
from toolrail.telemetry import exporting
from toolrail.v1.catalog_pb2 import App, Tool
from toolrail_worker.intake import Intake
from toolrail_worker.pools import Pools
from toolrail_worker.processes import Nursery, open_nursery
from toolrail_worker.publisher import Publisher, id_prefix
from toolrail_worker.runner import credentials, kernel
from toolrail_worker.supervisor import Supervisor
from toolrail_worker.transfers import Transfers

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Settings:
    app: str
    redis_url: str
    address: str | None
    queues: Sequence[str] = ()
    processes: int | None = None
    memory_limit: int = 2 * 2**30
    drain_seconds: float = 30


async def work(settings: Settings) -> None:
    """Serve the app until a signal says to stop, or the key is revoked."""
    me = id_prefix(os.getpid()) + secrets.token_hex(3)
    if sys.platform != "linux":
        raise SetupError("A worker needs Linux to kill what a tool leaves behind. Use a container.")
    credentials.hide_from_proc()
    async with AsyncExitStack() as stack:
        stack.enter_context(exporting("worker", ["traces"]))
        kernel.adopt_orphans()  # what the nursery would have killed, should it be killed itself
        stack.callback(kernel.kill_children, kernel.children())
        nursery = await stack.enter_async_context(open_nursery(settings.app, settings.memory_limit))
        tools = _served(nursery, settings.queues)
        mailbox = Mailbox(settings.redis_url, me)
        stack.push_async_callback(mailbox.close)
        await mailbox.check()
        connection = Connection(settings.address, None, patience=0)
        stack.push_async_callback(connection.close)
        pools = Pools(nursery, settings.queues, settings.processes)
        publisher = Publisher(connection, me, pools, settings.queues)

        await stack.enter_async_context(background(nursery.run()))
        stack.push_async_callback(nursery.close_runners)
        tenant = await publisher.join()
        _warn_of_assumed_effects(tools)
        _warn_of_short_runs(nursery.app)
        intake = Intake(settings.redis_url, me, tenant, pools)
        supervisor = Supervisor(me, tenant, mailbox, Transfers(connection), pools, intake.make_room)
        shutdown = Shutdown(settings.drain_seconds)
        async with background(
            mailbox.run(supervisor.obey),
            supervisor.beat_for_ever(),
            supervisor.isolated.run(),
            *(lane.run() for lane in supervisor.shared.values()),
            _consume(
                intake,
                supervisor,
                f"Worker {me} serves {len(tools)} tool(s) of {nursery.app.name}.",
            ),
        ):
            cause: object = await first(publisher.keep_publishing(), shutdown.asked.wait())
            if isinstance(cause, RequestError):
                logger.warning("The worker takes no more calls, since its key is refused.")
                shutdown.ask(settings.drain_seconds)
            intake.close()
            supervisor.is_leaving = True
            await publisher.leave()
            await shutdown.drain(_finish(intake, supervisor))
            supervisor.stop_all()
            await first(supervisor.until_settled(), asyncio.sleep(1))
        if isinstance(cause, RequestError):
            raise SetupError(f"The worker has stopped, since its key is refused. {cause}")


def _served(nursery: Nursery, queues: Sequence[str]) -> list[Tool]:
    app = nursery.app
    used = {tool.queue for tool in app.tools}
    used |= {each.changing.queue for each in nursery.needs if each.HasField("changing")}
    if unused := [queue for queue in queues if queue not in used]:
        raise SetupError(
            f"No tool of {app.name} is on the queue {unused[0]!r}. "
            f"Choose from: {', '.join(sorted(used)) or 'none'}."
        )
    return [tool for tool in app.tools if not queues or tool.queue in queues]


def _warn_of_assumed_effects(tools: Sequence[Tool]) -> None:
    if names := [tool.name for tool in tools if tool.effect_is_assumed]:
        logger.warning(
            "These tools declare no effect, so they are treated as writes: %s. "
            'Give each effect="read" if it changes nothing, and effect="write" otherwise.',
            ", ".join(names),
        )


def _warn_of_short_runs(app: App) -> None:
    timeouts = {tool.name: tool.timeout_seconds for tool in app.tools}
    for agent in app.agents:
        names = [each for each in agent.tools if 0 < agent.max_seconds <= timeouts.get(each, 0)]
        if names:
            logger.warning(
                "Agent %r has max_seconds=%g, no more than the timeout of %s, so a run may be out "
                "of time before such a call ends. Raise max_seconds, or lower the timeout.",
                agent.name,
                agent.max_seconds,
                ", ".join(names),
            )


async def _consume(intake: Intake, supervisor: Supervisor, greeting: str) -> NoReturn:
    loop, died = asyncio.get_running_loop(), asyncio.Event()

    def soon(callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # Celery's thread outlives the loop by a moment
            loop.call_soon_threadsafe(callback, *arguments)

    intake.start(
        deliver=partial(soon, supervisor.deliver),
        on_ready=partial(logger.info, greeting),
        on_death=partial(soon, died.set),
    )
    try:
        await died.wait()
    finally:
        intake.close()
    raise SetupError("Celery has stopped. The lines above say why.")


async def _finish(intake: Intake, supervisor: Supervisor) -> None:
    await first(_until_quiet(intake), asyncio.sleep(2))
    await supervisor.until_settled()


async def _until_quiet(intake: Intake) -> None:
    while intake.is_waiting_for_a_message:
        await asyncio.sleep(0.02)
