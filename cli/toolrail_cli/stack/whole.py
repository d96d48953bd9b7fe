"""The whole private stack: its servers, a coordinator in this process, and each app's worker."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from toolrail.connection import checked_key
from toolrail.errors import SetupError
from toolrail.lifetime import background
from toolrail.mailbox import Mailbox
from toolrail_cli.stack.children import Child
from toolrail_cli.stack.data_dir import DataDir
from toolrail_cli.stack.local_model import local_model
from toolrail_cli.stack.postgres import postgres
from toolrail_cli.stack.redis import redis
from toolrail_cli.stack.workers import Keeper
from toolrail_coordinator.api.server import serve
from toolrail_coordinator.coordinator import Coordinator, open_coordinator
from toolrail_coordinator.settings import ModelSettings, Settings, given_keys, named_models
from toolrail_coordinator.store import schema
from toolrail_worker.runner.sources import app_name

_LOCAL_STALL_SECONDS = 900  # a CPU reads a long prompt slowly, and one request at a time


@dataclass(frozen=True, repr=False)
class Plan:
    """What the user asked for. A server with no URL is started privately."""

    apps: Sequence[str]
    data_dir: Path
    database_url: str | None
    redis_url: str | None
    model_url: str | None
    model: str | None
    gguf: Path | None

    def __post_init__(self) -> None:
        for name, count in Counter(map(app_name, self.apps)).items():
            if count > 1:
                raise SetupError(
                    f"{count} apps are named {name!r}, so they would be taken for versions of one. "
                    "Give each file or module a name of its own."
                )


@dataclass(frozen=True)
class Servers:
    data: DataDir
    settings: Settings
    children: list[Child]


@contextmanager
def start_servers(plan: Plan) -> Iterator[Servers]:
    if plan.gguf and plan.model_url:
        raise SetupError("Both a model URL and a GGUF file are set. Keep one.")
    with ExitStack() as stack:
        data = stack.enter_context(DataDir(plan.data_dir).claim())
        children = []
        if not (database_url := plan.database_url):
            database = stack.enter_context(
                postgres(data.postgres, data.sockets, data.logs / "postgres.log")
            )
            database_url = database.url
            children.append(database.child)
        asyncio.run(schema.migrate(database_url))
        if not (redis_url := plan.redis_url):
            broker = stack.enter_context(redis(data.sockets, data.logs / "redis.log"))
            redis_url = broker.url
            children.append(broker.child)
        asyncio.run(_check_redis(redis_url))  # before the model, which may take minutes
        if plan.model_url:
            model = ModelSettings(plan.model_url, plan.model, os.getenv("TOOLRAIL_MODEL_API_KEY"))
        else:
            local = stack.enter_context(local_model(plan.gguf, data.logs / "model.log"))
            model = ModelSettings(local.url, None, local.key, stall_seconds=_LOCAL_STALL_SECONDS)
            children.append(local.child)

        chosen = checked_key(os.getenv("TOOLRAIL_API_KEY") or data.api_key)
        keys = given_keys(data.api_key, chosen, worker=data.worker_key)
        secret = os.getenv("TOOLRAIL_SECRET_KEY") or data.secret("secret-key")
        yield Servers(
            data, Settings(database_url, redis_url, named_models(model), keys, secret), children
        )


@asynccontextmanager
async def start_services(
    plan: Plan, servers: Servers, keep: type[Keeper] = Keeper
) -> AsyncIterator[Coordinator]:
    """Yields once a run could be served. The coordinator listens only on its private socket."""
    data, settings = servers.data, servers.settings
    async with (
        open_coordinator(settings) as coordinator,
        serve(coordinator.service, coordinator.keyring, f"unix:{data.coordinator_socket}"),
    ):
        connection = {
            "TOOLRAIL_ADDRESS": f"unix:{data.coordinator_socket}",
            "TOOLRAIL_API_KEY": data.worker_key,
            "TOOLRAIL_REDIS_URL": settings.redis_url,
        }
        keepers = [keep(app, connection, coordinator.catalogs) for app in plan.apps]
        try:
            async with background(_keep_watch(servers.children), *(e.run() for e in keepers)):
                for keeper in keepers:
                    await keeper.started.wait()
                yield coordinator
        finally:
            await coordinator.owner.hand_over()
            await asyncio.gather(*(keeper.stop() for keeper in keepers))


async def _check_redis(url: str) -> None:
    mailbox = Mailbox(url, "check")
    try:
        await mailbox.check()
    finally:
        await mailbox.close()


async def _keep_watch(servers: list[Child]) -> NoReturn:
    while True:
        await asyncio.sleep(0.5)
        for server in servers:
            server.check()
