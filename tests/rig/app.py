"""The app that most tests serve. Its tools note what they do in a journal file."""

import asyncio
import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, field_validator

from toolrail import Agent, Approval, Breaker, Context, Tool, ToolError, resource, tool


def note(ctx, what, **more):
    entry = {"session": ctx.session_id, "what": what, "pid": os.getpid(), "at": time.monotonic()}
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(json.dumps(entry | more) + "\n")


def gate(name):
    return Path(os.environ["JOURNAL"]).with_name(name)


async def work(ctx, label, seconds, until):
    """Take `seconds`, and then wait until a test makes the file `until`."""
    note(ctx, "start", label=label, key=ctx.idempotency_key)
    await asyncio.sleep(seconds)
    while until and not gate(until).exists():
        await asyncio.sleep(0.02)
    note(ctx, "end", label=label)
    return label


def working(name, **options):
    @tool(name=name, **options)
    async def function(ctx: Context, label: str, seconds: float = 0, until: str = "", on: str = ""):
        return await work(ctx, label, seconds, until)

    return function


read = working("read", effect="read")
keyed_read = working("keyed_read", effect="read", key="thing:{on}")
write = working("write")
keyed_write = working("keyed_write", key="thing:{on}")
short_write = working("short_write", key="thing:{on}", timeout=1)
repeatable_write = working("repeatable_write", key="thing:{on}", idempotent=True, timeout=2)
guarded_write = working("guarded_write", approval=True)
short_read = working("short_read", effect="read", timeout=0.3, breaker=None)
three_at_once = working("three_at_once", effect="read", concurrency=3)
twenty_a_second = working("twenty_a_second", effect="read", rate=20)
on_gpu = working("on_gpu", effect="read", queue="gpu")


@tool(effect="read")
def sync_read(ctx: Context, label: str, seconds: float = 0, until: str = "") -> str:
    return asyncio.run(work(ctx, label, seconds, until))


@tool(effect="read")
async def echo(value: object) -> object:
    return value


@tool(effect="read")
async def repeat(text: str, times: int) -> str:
    return text * times


async def total(value: object) -> dict[str, int]:
    return {"total": value}


read_total = tool(name="read_total", effect="read")(total)
write_total = tool(name="write_total", effect="write")(total)


@resource
async def opened_in():
    yield os.getpid(), asyncio.get_running_loop()


@resource
def counter():
    return []


async def describe(ctx: Context) -> dict:
    pid, loop = ctx.resource(opened_in)
    ctx.resource(counter).append(None)
    return {
        "pid": os.getpid(),
        "resource_is_ours": pid == os.getpid() and loop is asyncio.get_running_loop(),
        "calls_here": len(ctx.resource(counter)),
        "session": ctx.session_id,
        "user": ctx.user,
        "values": {name: len(value) for name, value in ctx.values.items()},
        "seconds_left": ctx.deadline.timestamp() - time.time(),
        "settings": sorted(name for name in os.environ if re.match("TOOLRAIL_.*(URL|KEY)", name)),
    }


describe_shared = tool(name="describe_shared", effect="read")(describe)
describe_isolated = tool(name="describe_isolated", effect="read", isolated=True)(describe)


@tool(effect="read")
async def remember(ctx: Context, key: str, value: object, seconds: float = 0, fail: bool = False):
    await asyncio.sleep(seconds)
    ctx.memory[key] = value
    if fail:
        raise ToolError("changed_my_mind", "Nothing was kept.")
    return "kept"


@tool
def append(ctx: Context, key: str, value: object) -> list:
    ctx.memory.setdefault(key, []).append(value)
    return ctx.memory[key]


@tool(effect="read")
async def recall(ctx: Context) -> dict:
    return dict(ctx.memory)


class Span(BaseModel):
    days: int

    @field_validator("days")
    @classmethod
    def is_whole_weeks(cls, days):
        if days % 7:
            raise ValueError("use whole weeks")
        return days


@tool(effect="read")
def weeks(span: Span) -> int:
    return span.days // 7


def failing(name, **options):
    @tool(name=name, **options)
    async def function(ctx: Context, how: str, times: int = 99, until: str = "") -> str:
        """Fail until it has been attempted `times` times."""
        note(ctx, "start", label=name, key=ctx.idempotency_key)
        tries = Path(os.environ["JOURNAL"]).read_text().count(ctx.idempotency_key)
        while until and not gate(until).exists():
            await asyncio.sleep(0.02)
        if tries > times:
            return "fine"
        raise {
            "business": ToolError("no_such_order", "Ask for the number again."),
            "busy": ToolError("busy", "Try later.", retryable=True),
            "connection": ConnectionResetError("the password is hunter2"),
            "bug": KeyError("the password is hunter2"),
        }[how]

    return function


fail_read = failing("fail_read", effect="read", breaker=None)
fail_write = failing("fail_write", breaker=None)
fail_repeatable = failing("fail_repeatable", idempotent=True, breaker=None)
fragile = failing("fragile", effect="read", retries=0, breaker=Breaker(failures=3, seconds=2))


def misbehave(ctx, how):
    note(ctx, "start", label=how)
    match how:
        case "spin":
            while True:
                pass
        case "gil":
            ctypes.PyDLL(None).sleep(60)
        case "swallow":
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            while True:
                with suppress(BaseException):
                    time.sleep(60)
        case "block":
            time.sleep(60)
        case "subprocess":
            spawn(ctx)
            time.sleep(60)
        case "segfault":
            ctypes.string_at(0)
        case "os_exit":
            os._exit(3)
        case "sys_exit":
            sys.exit(3)
        case "memory":
            hoard = []
            while len(hoard) < 60:
                hoard.append(b"x" * 50 * 2**20)
            time.sleep(60)
        case "unserialisable":
            return threading.Lock()
    raise AssertionError(how)


def spawn(ctx):
    """A plain child, and a daemon that has left our session and lost its parent."""
    note(ctx, "spawned", pid=subprocess.Popen(["sleep", "60"]).pid)
    script = "sleep 60 >/dev/null 2>&1 & echo $!"
    note(
        ctx,
        "spawned",
        pid=int(subprocess.check_output(["sh", "-c", script], start_new_session=True)),
    )


async def misbehave_async(ctx, how):
    if how not in ("swallow", "thread", "own_thread", "task", "subprocess", "thread_segfault"):
        return misbehave(ctx, how)
    note(ctx, "start", label=how)
    match how:
        case "swallow":
            while True:
                with suppress(BaseException):
                    await asyncio.sleep(60)
        case "thread":
            await asyncio.to_thread(time.sleep, 60)
        case "thread_segfault":
            await asyncio.to_thread(ctypes.string_at, 0)
        case "own_thread":
            threading.Thread(target=time.sleep, args=[60]).start()
        case "task":
            await asyncio.shield(asyncio.sleep(60))
        case "subprocess":
            spawn(ctx)
    return await asyncio.sleep(60)


SLOW = ["spin", "gil", "swallow", "block", "subprocess"]
SLOW_IF_ASYNC = ["thread", "own_thread", "task"]
FATAL = ["segfault", "os_exit", "sys_exit", "memory"]


def hazard(lane, how):
    """Each has a tool of its own, because a tool that harms the shared process is moved out."""
    timeout = 0.5 if how in SLOW + SLOW_IF_ASYNC else 20
    options = {"name": f"{lane}_{how}", "timeout": timeout, "key": "hazard:" + how}

    async def shared(ctx: Context):
        return await misbehave_async(ctx, how)

    def isolated(ctx: Context):
        return misbehave(ctx, how)

    effect = "write" if lane == "write" else "read"
    return tool(effect=effect, **options)(shared if lane == "shared" else isolated)


@tool(effect="read")
def sync_hang(ctx: Context, how: str):
    return misbehave(ctx, how)


@tool(effect="read")
async def async_hang(ctx: Context, how: str):
    return await misbehave_async(ctx, how)


@tool(effect="read", timeout=100)
async def idle(ctx: Context, label: str, until: str) -> str:
    note(ctx, "start", label=label)
    while not gate(until).exists():
        await asyncio.sleep(0.25)
    return label


from_schema = Tool(
    name="from_schema",
    description="Add.",
    parameters={"type": "object", "properties": {"a": {"type": "integer"}, "b": {"default": 1}}},
    function=lambda a, b=1: a + b,
    effect="read",
)


def may_pay(ctx: Context, amount: int):
    note(ctx, "check", label=amount)
    ctx.memory["checked"] = True
    if amount < 0:
        raise ToolError("negative", "Use an amount above 0.")
    if amount == 0:
        return False
    return (
        Approval(f"Pay {amount}.", expires=0.3 if amount > 1000 else None) if amount > 100 else None
    )


@tool(effect="write", key="account:{account}", check=may_pay)
def pay(ctx: Context, amount: int, account: str = "main") -> str:
    note(ctx, "start", label=amount)
    return f"paid {amount}"


@tool(effect="write", ends_run=True)
async def hand_over(team: str) -> str:
    return f"The {team} team will write to you."


TOOLS = [each for each in list(globals().values()) if isinstance(each, Tool)]
HAZARDS = [
    *(hazard(lane, how) for lane in ("shared", "isolated", "write") for how in [*SLOW, *FATAL]),
    *(hazard(lane, "unserialisable") for lane in ("shared", "isolated", "write")),
    *(hazard("shared", how) for how in [*SLOW_IF_ASYNC, "thread_segfault"]),
]


@tool(effect="write", timeout=1)
async def bulky_write(ctx: Context, label: str) -> str:
    return await work(ctx, label, 0, "") * 2**20


@tool(effect="read", breaker=None)
async def complain(text: str, times: int) -> str:
    raise ToolError("wordy", text * times)


bulky_end = tool(name="bulky_end", effect="read", ends_run=True)(repeat.function)
bulky = Agent(name="bulky", tools=[repeat, bulky_write, complain, bulky_end], max_calls=500)
agent = Agent(name="agent", instructions="Follow the script.", tools=TOOLS, max_tools_shown=None)
SIBLINGS = [  # with keys, so that they run beside a write
    working("sibling", effect="read", key="sibling"),
    working("sync_sibling", effect="read", key="sibling", isolated=True),
]
reckless = Agent(name="reckless", tools=[*SIBLINGS, *HAZARDS])
bystander = Agent(name="bystander", tools=[idle])
curious = Agent(name="curious", tools=[read], ask_user=True, finish_tool=True)
typed = Agent(name="typed", tools=[read], output=Span)
toolless = Agent(name="toolless", output={"type": "object", "required": ["days"]})
insistent = Agent(name="insistent", tools=[read, write], tool_choice=read)
hurried = Agent(name="hurried", tools=[read], max_seconds=0.5)
brief = Agent(name="brief", tools=[read], max_steps=2, max_calls=3, temperature=0.5, max_tokens=99)

unserved = Agent(name="unserved", tools=[working("queued_write", queue="gpu")])

if not __package__:  # a worker has loaded this file, and finds its neighbours by their own names
    from jobs import editor, foreman, impatient, manager  # noqa: F401
    from lengthy import (  # noqa: F401
        boss,
        careful,
        concierge,
        courier,
        cramped,
        frugal,
        marathon,
        shop,
        travel,
        traveller,
    )
    from weather import awkward, weather  # noqa: F401
