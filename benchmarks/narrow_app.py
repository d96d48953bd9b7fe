"""Agents with one tool, whose result is as large as it is asked to be."""

import asyncio

from toolrail import Agent, tool


@tool(effect="read")
async def copy(text: str, times: int) -> str:
    """Repeat the text."""
    return text * times


@tool(effect="read")
async def rest(seconds: float) -> None:
    """Wait."""
    await asyncio.sleep(seconds)


narrow = Agent(name="narrow", tools=[copy], max_steps=1000, max_calls=10_000, max_repeats=None)
walker = Agent(name="walker", tools=[copy], model="small", max_steps=5000, max_calls=5000)
