"""A Pydantic AI agent whose tools run on Toolrail, a whole step's calls at a time."""

import asyncio
import os
import sys
import uuid

from pydantic_ai import Agent, DeferredToolResults, ExternalToolset, ToolDefinition
from pydantic_ai.capabilities import HandleDeferredToolCalls

from toolrail import AsyncClient


async def answer(question: str, agent: str = "support", user: str = "c-17") -> str:
    async with AsyncClient() as client:
        options = {"agent": agent, "user": user, "conversation": uuid.uuid4().hex}

        async def execute(_, requests):
            calls = [
                {"type": "tool_use", "id": e.tool_call_id, "name": e.tool_name, "input": e.args}
                for e in requests.calls
            ]
            batch = await client.execute(calls, wait_for_people=True, **options)
            return DeferredToolResults(
                calls={e["tool_use_id"]: e["content"] for e in batch.results}
            )

        tools = [
            ToolDefinition(
                name=e["name"],
                description=e["description"],
                parameters_json_schema=e["input_schema"],
            )
            for e in await client.list_tools("anthropic", agent=agent)
        ]
        theirs = Agent(
            f"openai-chat:{os.environ['MODEL']}",
            toolsets=[ExternalToolset(tools)],
            capabilities=[HandleDeferredToolCalls(execute)],
        )
        return (await theirs.run(question)).output


if __name__ == "__main__":
    print(asyncio.run(answer(*sys.argv[1:])))
