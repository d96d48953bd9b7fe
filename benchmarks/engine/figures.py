"""Latency and throughput as the client sees them. Each figure's first round is a warm-up."""

import asyncio
import time
from collections.abc import Sequence
from statistics import median

from benchmarks.engine.chat import Chat, Engine
from tests.rig.notes import unique_note

PROMPT_WORDS, SESSIONS = 6000, 10
STREAMS, REPLY_TOKENS, ROUNDS = (1, 16, 64), 512, 3


async def first_token(engine: Engine) -> None:
    cold, warm = [], []
    for seed in range(1 + SESSIONS):
        chat = Chat(engine, unique_note(seed, PROMPT_WORDS), 16)
        cold.append(await chat.step())
        chat.say("Go on.")
        warm.append(await chat.step())
    for name, replies in (("cold", cold[1:]), ("warm", warm[1:])):
        prompt = median(each.usage.prompt_tokens for each in replies)
        cached = median(each.usage.cached_tokens for each in replies)
        times = _spread([each.first_token_seconds * 1000 for each in replies])
        print(f"First token, {name}: {times} ms, with {cached:,.0f} of {prompt:,.0f} tokens cached")


async def throughput(engine: Engine) -> None:
    for streams in STREAMS:
        rounds = [await _round(engine, streams) for _ in range(1 + ROUNDS)]
        rates, costs = zip(*rounds[1:], strict=True)
        print(
            f"{streams} at once: {_spread(rates)} tokens/s, {median(rates) / streams:.0f} each; "
            f"{_spread(costs)} µs of the client's CPU a chunk"
        )


async def _round(engine: Engine, streams: int) -> tuple[float, float]:
    chats = [Chat(engine, unique_note(seed, 100), REPLY_TOKENS) for seed in range(streams)]
    start, cpu = time.monotonic(), time.process_time()
    replies = await asyncio.gather(*(chat.step() for chat in chats))
    seconds, cpu = time.monotonic() - start, time.process_time() - cpu
    tokens = sum(each.usage.completion_tokens for each in replies)
    return tokens / seconds, cpu * 1e6 / sum(chat.chunks for chat in chats)


def _spread(values: Sequence[float]) -> str:
    return f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"
