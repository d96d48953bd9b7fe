"""Resources that are slow, broken or large, beside tools that use none. Nothing is declared."""

import asyncio
import json
import os
import time
import weakref

from tests.rig.app import gate, note, read, sync_read
from toolrail import Agent, Context, resource, tool


def note_opening(name):
    with gate("journal").open("a") as journal:
        journal.write(json.dumps({"opening": name, "pid": os.getpid()}) + "\n")


@resource
def model():
    note_opening("model")
    while not gate("loaded").exists():
        time.sleep(0.01)
    return "weights"


@resource
async def database():
    note_opening("database")
    if not gate("routed").exists():
        raise OSError("no route to hunter2")
    yield "rows"


@resource
def giant():
    note_opening("giant")
    return b"x" * 150 * 2**20


@tool(effect="read", timeout=0.5, queue="gpu", retries=0)
def predict(ctx: Context, die: bool = False) -> str:
    if die:
        os._exit(1)
    return ctx.resource(model)


@tool(effect="read")
async def query(ctx: Context) -> str:
    await asyncio.sleep(0)
    return ctx.resource(database)


@tool(effect="read")
def search(ctx: Context) -> int:
    note(ctx, "start")
    return len(ctx.resource(giant))


@resource
def table():
    return "cells"


@resource
async def feed():
    yield note_opening("feed") or "news"


REGISTRY = weakref.WeakValueDictionary(table=table, feed=feed)  # which no inference sees into


@tool(effect="write")
def sync_fetch(ctx: Context, name: str) -> str:
    return ctx.resource(REGISTRY[name])


@tool(effect="read", retries=0)
async def fetch(ctx: Context, name: str) -> str:
    ctx.memory["starts"] = ctx.memory.get("starts", 0) + 1
    try:
        return f"{ctx.resource(REGISTRY[name])} {ctx.memory['starts']}"
    except Exception:
        return "nothing"


agent = Agent(name="agent", tools=[predict, query, search, read, sync_read, sync_fetch, fetch])
