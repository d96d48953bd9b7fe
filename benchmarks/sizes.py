"""Each interface at the usual size and at the large ones. Words on the command line pick rows.

A cell is the median time, and in brackets the mean CPU time of all processes, in ms. Both include
the scripted model, which parses every prompt.
"""

import asyncio
import resource
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.cpu import descendants_cpu_s
from benchmarks.features import NARROW_APP, WIDE_APP
from benchmarks.interfaces import Cli, Mcp, OpenAi, interfaces
from tests.rig.fleet import Fleet, open_fleet
from tests.rig.model import call, script
from tests.rig.walking import is_summary, small_model
from toolrail import AsyncClient

STEPS = 5000
TURNS = 4000
TOKENS = 500
WATCHERS = 100

_SMALL = {"text": "x", "times": 1}
_LARGE = {"text": "x", "times": 10**7}
_STEPS = {"1 call": [_SMALL], "64 calls": [_SMALL] * 64, "a 10 MB result": [_LARGE]}

Work = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Row:
    name: str
    cell: Callable[[Any, Any], Awaitable[object]]
    """Given an interface, and what `prepare` gave."""
    takes: Callable[[Any], bool]
    prepare: Work | None = None
    repeats: int = 3


def offers(*operations: str) -> Callable[[Any], bool]:
    return lambda way: any(hasattr(way, each) for each in operations)


def scripted(*steps: list[dict[str, str]], **answer: object) -> str:
    """No two are equal, since a chat would take the second for a retry."""
    return script(*steps, **{"text": "Done.", "id": uuid.uuid4().hex} | answer)


def one_step(arguments: list[dict[str, Any]]) -> str:
    return scripted([call("copy", **each) for each in arguments])


def runs() -> Iterator[Row]:
    def row(name: str, agent: str, text: Callable[[], str]) -> Row:
        return Row(f"A run with {name}", lambda way, _: way.run(agent, text()), offers("run"))

    for name, arguments in _STEPS.items():
        yield row(name, "narrow", partial(one_step, arguments))
    among_many = partial(scripted, [call("t0", **_SMALL)])
    yield row("1 call, of an agent with 1,000 tools", "wide", among_many)
    steps = [call("dump", times=850_000)], [call("fingerprint", data={"value_from": "r1"})]
    yield row("10 MB passed by reference", "courier", partial(scripted, *steps))


def batches() -> Iterator[Row]:
    for name, arguments in _STEPS.items():
        yield Row(
            f"With no agent: {name}",
            lambda way, _, a=arguments: way.call("copy", a),
            offers("call"),
        )
    slow = [{"seconds": 0.2}] * 16
    yield Row(
        "With no agent: 16 calls of 200 ms in one conversation",
        lambda way, _: way.call("rest", slow, uuid.uuid4().hex),
        lambda way: isinstance(way, Mcp),
        repeats=1,
    )
    yield Row("Listing 1,000 tools", lambda way, _: way.list_tools(), offers("list_tools"))


def sessions(fleet: Fleet, client: AsyncClient) -> Iterator[Row]:
    async def with_step(arguments: list[dict[str, Any]]) -> str:
        return (await client.run("narrow", one_step(arguments))).session_id

    def read(way: Any, session: str) -> Any:
        return way.read(session)

    for name, arguments in _STEPS.items():
        prepare = partial(with_step, arguments)
        yield Row(f"Reading a session with {name}", read, offers("read"), prepare)

    walked: list[str] = []

    async def walk() -> str:
        if not walked:
            fleet.model.players["Walk."] = walker(fleet)
            walked.append((await client.run("walker", "Walk.")).session_id)
        return walked[0]

    def is_client(way: Any) -> bool:
        return hasattr(way, "run") and hasattr(way, "read")

    long = f"{STEPS:,} steps"
    yield Row(
        f"A run of {long}", lambda *_: walk(), lambda way: is_client(way) and not walked, repeats=1
    )
    yield Row(f"Reading a session of {long}", read, offers("read"), walk)
    yield Row(
        f"Watching it from the start, {long}",
        lambda way, session: way.watch(session),
        lambda way: is_client(way) or isinstance(way, Cli),
        walk,
        repeats=1,
    )
    yield Row(
        f"A further run after {long}", lambda way, id: way.run("walker", "Hi", id), is_client, walk
    )


def walker(fleet: Fleet) -> Callable[[Any], dict[str, Any]]:
    numbers = count(1)

    def play(request: Any) -> dict[str, Any]:
        fleet.model.requests.clear()
        if is_summary(request) or (number := next(numbers)) >= STEPS:
            return {"text": "Done."}
        made = call("copy", text=str(number), times=10)
        return {"calls": [made], "prompt_tokens": 40 * len(request["messages"])}

    return play


def chats(chat: OpenAi) -> Iterator[Row]:
    async def history(turns: int) -> list[dict[str, str]]:
        """Its next turn makes a session that holds all the rest."""
        said = [{"role": role, "content": uuid.uuid4().hex} for role in ("user", "assistant")]
        await chat.run("narrow", "Hi", messages := said * (turns - 1))
        return messages

    for turns in (200, TURNS):
        yield Row(
            f"A chat's turn after {turns:,}",
            lambda way, messages: way.run("narrow", "Hi", messages),
            lambda way: way is chat,
            partial(history, turns),
        )


def streams(client: AsyncClient) -> Iterator[Row]:
    async def watched(watchers: int, way: Any, _: None) -> None:
        text = scripted(text="word" * TOKENS, pause=0.002)
        if isinstance(way, OpenAi):
            await way.stream("narrow", text)
        else:
            session = (await client.start("narrow", text)).session_id
            await asyncio.gather(*(way.watch(session) for _ in range(watchers)))

    name = f"{TOKENS} tokens, 2 ms apart"
    yield Row(f"{name}: 1 watcher", partial(watched, 1), offers("watch", "stream"), repeats=1)
    yield Row(
        f"{name}: {WATCHERS} watchers",
        partial(watched, WATCHERS),
        lambda way: hasattr(way, "watch") and not isinstance(way, Cli),
        repeats=1,
    )


def own_cpu_s() -> float:
    """With that of the commands that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def measure(work: Work, repeats: int) -> str:
    times, others, ours = [], descendants_cpu_s(()), own_cpu_s()
    for _ in range(repeats):
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    cpu = own_cpu_s() - ours + descendants_cpu_s(()) - others
    return f"{median(times) * 1000:,.0f} ({cpu / repeats * 1000:,.0f})"


async def report(fleet: Fleet, ways: dict[str, Any], words: list[str]) -> None:
    client = fleet.client()
    print(f"| Operation | {' | '.join(ways)} |\n|---|{'--:|' * len(ways)}")
    parts = runs(), batches(), sessions(fleet, client), chats(ways["OpenAI"]), streams(client)
    for row in (row for part in parts for row in part):
        if not words or any(word in row.name for word in words):
            prepared = row.prepare and await row.prepare()
            cells = [
                await measure(partial(row.cell, way, prepared), row.repeats)
                if row.takes(way)
                else ""
                for way in ways.values()
            ]
            print(f"| {row.name} | {' | '.join(cells)} |", flush=True)
            fleet.model.requests.clear()


async def main(words: list[str]) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WATCHERS))
    with tempfile.TemporaryDirectory() as folder:
        async with open_fleet(Path(folder)) as fleet:
            fleet.model.card["max_model_len"] = 10**7  # a summary would lose the script's place
            await fleet.start(**small_model(fleet) | {"models_small_context": 32_000})
            await asyncio.gather(fleet.worker(NARROW_APP), fleet.worker(WIDE_APP))
            async with interfaces(fleet) as ways:
                await report(fleet, ways, words)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
