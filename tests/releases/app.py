"""The app of every recorded release. Their waiting runs pin its tools, so only add to it."""

from toolrail import Agent, Context, ToolError, tool


@tool(effect="read")
async def look_up(ctx: Context, name: str) -> dict[str, object]:
    if not name:
        raise ToolError("no_name", "Give a name.")
    ctx.memory["seen"] = name
    return {"name": name, "balance": 2**70}


@tool(effect="write", key="account:{name}", approval=True)
def pay(ctx: Context, name: str) -> str:
    return f"paid {name}, given {len(ctx.values)} value(s)"


clerk = Agent(name="clerk", description="Looks up and pays.", tools=[look_up, pay])
manager = Agent(name="manager", tools=[clerk])
