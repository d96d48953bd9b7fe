"""Quick tools in both lanes, so that the load is all Toolrail's."""

from toolrail import Agent, Context, ToolError, tool


@tool(effect="read")
async def read(ctx: Context, label: str) -> dict[str, str]:
    ctx.memory["last"] = label
    return {"label": label, "text": "x" * 500}


@tool(effect="read")
def isolated_read(label: str) -> str:
    return label


@tool(effect="read")
async def refuse(label: str) -> str:
    raise ToolError("no_such_label", f"There is no {label}.")


@tool(effect="write", key="row:{label}", idempotent=True)
async def shared_write(label: str) -> str:
    return label


@tool(effect="write", key="row:{label}")
def write(label: str) -> str:
    return label


@tool(effect="write", approval=True)
def guarded_write(label: str) -> str:
    return label


agent = Agent(name="agent", tools=[read, isolated_read, refuse, shared_write, write, guarded_write])
