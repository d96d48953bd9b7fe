"""Finding the coordinator that a client command should ask.

An address comes first. Otherwise it is the private stack in the data folder: through its socket if
it is running, or else by starting just its Postgres for as long as the command takes.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from toolrail.client import AsyncClient
from toolrail.errors import SetupError
from toolrail_cli.commands.options import DEFAULT_DATA_DIR
from toolrail_cli.stack.data_dir import DataDir
from toolrail_cli.startup import require_extra

T = TypeVar("T")
Work = Callable[[AsyncClient], Awaitable[T]]

_PATIENCE_SECONDS = 10


def ask(address: str | None, data_dir: Path | None, work: Work[T]) -> T:
    data = DataDir(data_dir or DEFAULT_DATA_DIR)
    # A flag outranks a variable, so a printed `--data-dir` command works in any shell.
    is_flag = data_dir is not None and str(data_dir) != os.getenv("TOOLRAIL_DATA_DIR")
    if is_flag and address == os.getenv("TOOLRAIL_ADDRESS"):
        address = None
    if address or not (data_dir or data.exists()):
        return asyncio.run(_ask(address, None, work))
    if not data.exists():
        raise SetupError(f"No stack has kept its data in {data.path}. Check --data-dir.")

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while data.in_use() and time.monotonic() < deadline:  # starting, stopping, or being read
        if socket := data.live_coordinator_socket():
            return asyncio.run(_ask(f"unix:{socket}", data.api_key, work))
        time.sleep(0.05)
    return _ask_stopped_stack(data, work)


async def _ask(address: str | None, api_key: str | None, work: Work[T]) -> T:
    async with AsyncClient(address, api_key=api_key, patience=_PATIENCE_SECONDS) as client:
        return await work(client)


def _ask_stopped_stack(data: DataDir, work: Work[T]) -> T:
    require_extra("stack")
    from toolrail_cli.stack.postgres import postgres
    from toolrail_coordinator.api.rationing import RationingService
    from toolrail_coordinator.api.server import serve
    from toolrail_coordinator.settings import given_keys
    from toolrail_coordinator.store import schema
    from toolrail_coordinator.store.database import Database
    from toolrail_coordinator.store.keys import open_keyring

    async def read(url: str) -> T:
        await schema.migrate(url)
        database, address = Database(url), f"unix:{data.sockets / 'reading.sock'}"
        try:
            async with (
                open_keyring(database, given_keys(data.api_key)) as keyring,
                serve(RationingService(database), keyring, address),
            ):
                return await _ask(address, data.api_key, work)
        finally:
            await database.close()

    with data.claim():
        if url := os.getenv("TOOLRAIL_DATABASE_URL"):
            return asyncio.run(read(url))
        if not data.postgres.exists():
            raise SetupError(f"{data.path} has no database of its own. Set TOOLRAIL_DATABASE_URL.")
        with postgres(data.postgres, data.sockets, data.logs / "postgres.log") as server:
            return asyncio.run(read(server.url))
