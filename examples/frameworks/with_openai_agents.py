"""An agent of the OpenAI Agents SDK whose tools run on Toolrail."""

import asyncio
import os
import sys
import uuid

from agents import Agent, FunctionTool, OpenAIChatCompletionsModel, Runner
from openai import AsyncOpenAI

from toolrail import AsyncClient


async def answer(question: str, agent: str = "support", user: str = "c-17") -> str:
    async with AsyncClient() as client:
        options = {"agent": agent, "user": user, "conversation": uuid.uuid4().hex}

        async def invoke(context, _):
            batch = await client.execute(context.tool_call, wait_for_people=True, **options)
            return batch.results[0]["output"]

        tools = [
            FunctionTool(
                each["name"],
                each["description"],
                each["parameters"],
                invoke,
                strict_json_schema=False,
            )
            for each in await client.list_tools("responses", agent=agent)
        ]
        model = OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI())
        result = await Runner.run(Agent(name=agent, model=model, tools=tools), question)
        return result.final_output


if __name__ == "__main__":
    print(asyncio.run(answer(*sys.argv[1:])))
