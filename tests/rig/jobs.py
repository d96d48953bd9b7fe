"""Tools that start jobs, with the journal for the other system, and tools that use files."""

import asyncio
import hashlib
import json
import os
import random
import time
from pathlib import Path

from pydantic import BaseModel

from toolrail import Agent, Context, File, tool

JOURNAL = Path(os.environ.get("JOURNAL", ""))


def note(ctx, what, **more):
    with JOURNAL.open("a") as journal:
        entry = {"session": ctx.session_id, "what": what, "pid": os.getpid()}
        journal.write(json.dumps(entry | more) + "\n")


def submit(ctx):
    note(ctx, "submit", job=(job := os.urandom(4).hex()))
    return {"job": job}


def is_over(ctx, until, crashes):
    if (
        crashes
        and len(JOURNAL.read_text().split(f'"{ctx.session_id}", "what": "start"')) <= crashes + 1
    ):
        os._exit(1)
    return not until or JOURNAL.with_name(until).exists()


async def stop(ctx: Context, checkpoint: dict) -> None:
    note(ctx, "stopping", **checkpoint)
    if ctx.values.get("hook_fails"):
        raise ConnectionError
    while (until := ctx.values.get("hook_waits_for")) and not is_over(ctx, until, 0):
        await asyncio.sleep(0.02)
    note(ctx, "stop", **checkpoint)


async def awaiting(ctx: Context, until: str = "", crashes: int = 0, on: str = "") -> str:
    if not ctx.last_checkpoint:
        await ctx.checkpoint(submit(ctx))
    note(ctx, "start", **ctx.last_checkpoint)
    ctx.progress("waiting")
    while not is_over(ctx, until, crashes):
        await asyncio.sleep(0.02)
    return ctx.last_checkpoint["job"]


def blocking(ctx: Context, until: str = "", crashes: int = 0, on: str = "") -> str:
    if not ctx.last_checkpoint:
        ctx.checkpoint(submit(ctx))
    note(ctx, "start", **ctx.last_checkpoint)
    while not is_over(ctx, until, crashes):
        time.sleep(0.02)
    return ctx.last_checkpoint["job"]


async def forgetful(ctx: Context, until: str = "", crashes: int = 0, on: str = "") -> str:
    if not ctx.last_checkpoint:
        ctx.checkpoint(submit(ctx))
    await asyncio.sleep(0)
    return await awaiting(ctx, until, crashes)


async def threaded(ctx: Context, until: str = "", crashes: int = 0, on: str = "") -> str:
    if not ctx.last_checkpoint:
        await asyncio.to_thread(ctx.checkpoint, submit(ctx))
    return await awaiting(ctx, until, crashes)


def job(name, function, **options):
    return tool(name=name, **{"timeout": 3600, "on_cancel": stop, "breaker": None} | options)(
        function
    )


def count(ctx, times):
    for done in range(1, times + 1):
        ctx.progress(f"row {done}", done / times)


async def counting(ctx: Context, times: int, until: str = "", in_thread: bool = False) -> str:
    await asyncio.to_thread(count, ctx, times) if in_thread else count(ctx, times)
    while not is_over(ctx, until, 0):
        await asyncio.sleep(0.02)
    return "counted"


class Report(BaseModel):
    title: str
    charts: list[File]


def drawing(size, seed=0):
    return random.Random(seed).randbytes(size)


async def draw(size: int, seed: int = 0, name: str = "chart.png") -> File:
    return File(drawing(size, seed), "image/png", name)


async def save(hexadecimal: str, media_type: str, name: str) -> File:
    return File(bytes.fromhex(hexadecimal), media_type, name)


@tool(effect="write")
def compile_report(charts: list[File]) -> Report:
    return Report(title="Q3", charts=[*charts, File(b"", "text/plain")])


async def weigh(file: File) -> str:
    return f"{file.name} {file.media_type} {hashlib.sha256(file.data).hexdigest()}"


JOBS = [
    job("shared_job", awaiting, effect="read"),
    job("isolated_job", awaiting, effect="read", isolated=True),
    job("sync_job", blocking, effect="read"),
    job("forgetful_job", forgetful, effect="read"),
    job("threaded_job", threaded, effect="read"),
    job("short_job", awaiting, effect="read", timeout=1, on_cancel_timeout=1),
    job("keyed_job", blocking, effect="write", idempotent=True, key="job:{on}", concurrency=8),
    job("one_off_job", blocking, effect="write", key="job:{on}"),
    tool(name="count_shared", effect="read")(counting),
    tool(name="count_isolated", effect="read", isolated=True)(counting),
]
FILING = [
    tool(effect="read")(draw),
    tool(effect="read")(save),
    tool(effect="read")(weigh),
    tool(name="draw_isolated", effect="read", isolated=True)(draw),
    compile_report,
]
foreman = Agent(name="foreman", tools=JOBS, max_seconds=None)
impatient = Agent(name="impatient", tools=JOBS[:1], max_seconds=1)
draughtsman = Agent(name="draughtsman", tools=FILING)
editor = Agent(name="editor", tools=[*FILING, draughtsman])
manager = Agent(name="manager", tools=[foreman], max_seconds=None)
