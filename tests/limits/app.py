"""Tools that take and give as much as they are asked to."""

from tests.rig import hostile
from toolrail import Agent, Context, File, Tool, tool


@tool(effect="read")
async def ping() -> str:
    return "pong"


@tool(effect="read")
async def measure(value: object) -> int:
    return len(str(value))


@tool(effect="read", breaker=None)
async def text(size: int) -> str:
    return "x" * size


@tool(effect="read", breaker=None)
async def nest(depth: int) -> object:
    return hostile.nested(depth)


@tool(effect="read", breaker=None)
async def file(size: int) -> File:
    return File(b"x" * size, "text/plain")


@tool(effect="read", breaker=None)
async def files(count: int, size: int) -> list[File]:
    return [File(str(n).encode().ljust(size), "text/plain") for n in range(count)]


@tool(effect="read", breaker=None)
async def save(ctx: Context, size: int) -> str:
    await ctx.checkpoint("x" * size)
    return "saved"


@tool(effect="read", breaker=None)
async def remember(ctx: Context, size: int) -> str:
    ctx.memory["kept"] = "x" * size
    return "kept"


@tool(effect="read")
async def rows(count: int) -> list[dict[str, float]]:
    return [{"number": n, "price": n + 0.5} for n in range(count)]


@tool(effect="read", by_reference=["rows"])
async def count(rows: list[dict[str, float]]) -> int:
    return len(rows)


def _with(name, parameters):
    name = name.replace(" ", "_")
    return Tool(name=name, description=name, parameters=parameters, function=_ran, effect="read")


def _ran(**_):
    return "ran"


SCHEMAS = {name: schema for name, (schema, _) in hostile.ENDLESS.items()} | {
    "cycle": hostile.taking(hostile.ref("a"), a={"anyOf": [hostile.ref("a")] * 2, "type": "null"}),
    "defaults": hostile.doubling_defaults(60),
    "password": hostile.taking({"type": "string", "pattern": r"^(?=.*\d)(?=.*[a-z]).{8,}$"}),
    "strings": hostile.taking({"items": {"type": "boolean"}}),
}

bystander = Agent(name="bystander", tools=[ping], model="quiet")
agent = Agent(
    name="agent",
    tools=[ping, measure, text, nest, file, files, save, remember, rows, count],
    max_tools_shown=None,
)
strict = Agent(name="strict", tools=[_with(*each) for each in SCHEMAS.items()])
