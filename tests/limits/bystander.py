"""Ordinary runs for ever, from a process and a model that the tests' own work cannot hold up."""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.rig.fleet import until
from tests.rig.model import call, script, scripted_model
from toolrail import AsyncClient, RequestError


async def stand_by(model_port):
    async def has_started():
        with suppress(RequestError):
            return await client.run("bystander", script([call("ping")]))

    async with scripted_model(model_port), AsyncClient() as client:
        await until(has_started, seconds=120)
        while True:
            began = time.monotonic()
            run = await client.run("bystander", script([call("ping")]))
            entry = {"seconds": time.monotonic() - began, "output": run.output}
            with Path(os.environ["JOURNAL"]).open("a") as journal:
                journal.write(json.dumps(entry) + "\n")
            await asyncio.sleep(0.2)


asyncio.run(stand_by(int(sys.argv[1])))
