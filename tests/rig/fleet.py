"""A deployment for tests: real Postgres and Redis, and real `toolrail` processes."""

import asyncio
import inspect
import json
import os
import signal
import socket
import sys
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

import asyncpg
import psutil
from redis.asyncio import Redis

from tests.rig.model import scripted_model
from toolrail import AsyncClient
from toolrail_cli.stack.children import child
from toolrail_cli.stack.postgres import postgres
from toolrail_cli.stack.redis import redis
from toolrail_cli.stack.sockets import socket_folder
from toolrail_coordinator.store import schema

KEY = "test-key"
WORKER_KEY = "test-worker-key"
APP = Path(__file__).with_name("app.py")
TOOLRAIL = [sys.executable, "-P", "-m", "toolrail_cli"]


async def until(probe, seconds=20):
    """Wait until `probe()`, which may be async, gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        found = probe()
        if found := await found if inspect.isawaitable(found) else found:
            return found
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        await asyncio.sleep(0.02)


def free_port():
    """Left in TIME_WAIT, so for a minute it goes only to a server that asks for it by number."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(address := listener.getsockname()):
            listener.accept()[0].close()
        return address[1]


async def listens(port):
    with suppress(OSError):
        (await asyncio.open_connection("127.0.0.1", port))[1].close()
        return True


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def environment(**settings):
    """Ours, with these TOOLRAIL_* settings instead of the developer's. Capitals are kept as is."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TOOLRAIL_", "OTEL_")) or name == "TOOLRAIL_CACHE_DIR"
    }
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # dozens of processes would each compile Toolrail
    return kept | {
        name if name.isupper() else f"TOOLRAIL_{name.upper()}": str(value)
        for name, value in settings.items()
    }


async def toolrail(*arguments, env=None, cwd=None):
    """Run a command to its end. Gives its exit status, its stdout and its stderr."""
    process = await asyncio.create_subprocess_exec(
        *TOOLRAIL,
        *map(str, arguments),
        env=env or environment(),
        cwd=cwd,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        out, err = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return process.returncode, out.decode(), err.decode()


class Service:
    """A `toolrail` process that runs until it is stopped."""

    def __init__(self, stack, arguments, env, log, address=None):
        self.address = address
        self._log = log
        argv = [*TOOLRAIL, *map(str, arguments)]
        self._child = stack.enter_context(
            child(arguments[0], argv, log=log, env=env, stop_signal=signal.SIGKILL)
        )
        self.pid = self._child.process.pid

    @property
    def log(self):
        return self._log.read_text()

    async def says(self, text):
        await until(lambda: text in self.log or self._child.check(), seconds=60)
        return self

    def tree(self):
        """The ids of it and all its descendants."""
        return [self.pid, *(each.pid for each in psutil.Process(self.pid).children(recursive=True))]

    def signal(self, number, *, whole_tree=False):
        for pid in self.tree() if whole_tree else [self.pid]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    async def exit_status(self, seconds=20):
        await until(lambda: self._child.process.poll() is not None, seconds)
        return self._child.process.returncode


class Fleet:
    def __init__(self, folder, sockets, stack, model):
        self.folder, self.model = folder, model
        self._sockets, self._stack = sockets, stack
        self._postgres = stack.enter_context(ExitStack())
        self._redis = stack.enter_context(ExitStack())
        self._count = 0
        self.coordinators, self.workers = [], []
        self.start_postgres()
        self.start_redis()

    def start_postgres(self, *arguments):
        self.postgres = self._postgres.enter_context(
            postgres(self.folder / "postgres", self._sockets, None, *arguments)
        )

    def stop_postgres(self):
        self._postgres.close()

    def start_redis(self, *arguments):
        """It loads the snapshot that a SAVE left in the fleet's folder, if there is one."""
        self.redis = self._redis.enter_context(
            redis(self._sockets, self.folder / "redis.log", "--dir", str(self.folder), *arguments)
        )

    def stop_redis(self):
        self._redis.close()

    def environment(self, **settings):
        defaults = {
            "api_key": KEY,
            "worker_key": WORKER_KEY,
            "database_url": self.postgres.url,
            "redis_url": self.redis.url,
            "model_url": self.model.url,
            "address": ",".join(each.address for each in self.coordinators),
        }
        return environment(**defaults | settings) | {"JOURNAL": str(self.folder / "journal")}

    async def start(self, coordinators=1, workers=1, app=APP, **settings):
        await asyncio.gather(
            *(self.coordinator(**settings) for _ in range(coordinators)),
            *(self.worker(app, **settings) for _ in range(workers)),
        )

    async def coordinator(self, port=None, **settings):
        """Start one, and return when it serves. Give an earlier one's `port` to replace it."""
        port = port or free_port()
        service = self.spawn(["coordinator", "--port", port], f"127.0.0.1:{port}", **settings)
        others = [each for each in self.coordinators if each.address != service.address]
        self.coordinators = [*others, service]
        return await service.says("is listening")

    async def worker(self, app=APP, **settings):
        settings = {"api_key": WORKER_KEY} | settings
        self.workers.append(service := self.spawn(["worker", app], **settings))
        return await service.says(" serves ")

    def spawn(self, arguments, address=None, **settings):
        self._count += 1
        log = self.folder / f"{arguments[0]}-{self._count}.log"
        return Service(self._stack, arguments, self.environment(**settings), log, address)

    def client(self, *coordinators, **options):
        addresses = [each.address for each in coordinators or self.coordinators]
        client = AsyncClient(addresses, **{"api_key": KEY} | options)
        self._stack.push_async_callback(client.close)
        return client

    async def key(self, *roles, tenant=""):
        """The secret of a new key."""
        async with AsyncClient(self.coordinators[0].address, api_key=KEY) as operator:
            return (await operator.create_key(*roles, tenant=tenant)).secret

    async def toolrail(self, *arguments, **settings):
        return await toolrail(*arguments, env=self.environment(**settings), cwd=self.folder)

    async def sql(self, query, *values):
        connection = await asyncpg.connect(self.postgres.url)
        try:
            return await connection.fetch(query, *values)
        finally:
            await connection.close()

    async def redis_command(self, *words):
        async with Redis.from_url(self.redis.url) as connection:
            return await connection.execute_command(*words)

    async def redis_bytes_received(self):
        return (await self.redis_command("INFO", "stats"))["total_net_input_bytes"]

    def journal(self, **wanted):
        """What the tools say that they did, which no part of Toolrail has touched."""
        path = self.folder / "journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]


@asynccontextmanager
async def open_fleet(folder):
    """Servers and a migrated database. Coordinators and workers are the caller's to start."""
    async with AsyncExitStack() as stack:
        sockets = stack.enter_context(socket_folder())
        fleet = Fleet(folder, sockets, stack, await stack.enter_async_context(scripted_model()))
        await schema.migrate(fleet.postgres.url)
        yield fleet
