"""An agent with 1,000 tools. It has a worker to itself, since each tool has a queue."""

from toolrail import Agent, Tool


async def repeat(text: str, times: int) -> str:
    return text * times


schema = {"properties": {"text": {"type": "string"}, "times": {"type": "integer"}}}
tools = [
    Tool(name=f"t{n}", description="Repeat.", parameters=schema, function=repeat, effect="read")
    for n in range(1000)
]
wide = Agent(name="wide", tools=tools)
