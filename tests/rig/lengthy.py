"""The agents of the tests of long sessions: large results, many tools and sub-agents."""

import base64
import hashlib
import random

from toolrail import Agent, Approval, Context, Tool, namespace, tool


def noise(seed, size):
    """Text that does not compress."""
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()[:size]


@tool(effect="read")
async def fetch(seed: int, size: int = 20_000) -> str:
    middle = f" the code of step {seed} is {noise(-seed, 12)} "
    return noise(seed, size // 2) + middle + noise(seed + 1, size // 2 - len(middle))


@tool(effect="read")
async def dump(times: int) -> str:
    return 'a"\\\n\0世界 ' * times


@tool(effect="read", by_reference="data")
async def fingerprint(data: str) -> str:
    return hashlib.sha256(data.encode()).hexdigest()


@tool(effect="read")
async def orders(ctx: Context) -> list[dict]:
    ctx.memory["card"] = "4111-secret"
    return [{"id": 10**30 + n} for n in range(3)]


@tool(
    effect="write",
    key="order:{order}",
    by_reference=["order", "card"],
    check=lambda order: Approval(f"Charge order {order}."),
)
async def charge(order: int, card: str) -> str:
    return f"{order} with {len(card)}"


marathon = Agent(name="marathon", tools=[fetch], model="small", max_steps=600, max_calls=600)
courier = Agent(name="courier", tools=[fetch, dump, fingerprint, orders, charge])
frugal = Agent(name="frugal", tools=[fetch])
careful = Agent(name="careful", tools=[fetch], check_answer=True)


def about(name, description):
    parameters = {"type": "object", "properties": {}}

    async def function():
        return name

    return Tool(
        name=name, description=description, parameters=parameters, function=function, effect="read"
    )


shop = namespace("shop", [about(f"shelf_{n}", f"Count the boxes on shelf {n}.") for n in range(40)])
travel = namespace(
    "travel",
    [about("book_flight", "Reserve a seat on a flight."), about("jiudian", "预订酒店房间。")],
)
traveller = Agent(name="traveller", tools=travel, model="small")
cramped = Agent(name="cramped", tools=["shop.*"], model="small", max_tokens=5500)
concierge = Agent(name="concierge", tools=["shop.*", "travel.*"])

hand = Agent(
    name="hand",
    description="Does one job.",
    tools=["read", "write", "keyed_write", "pay", "short_write", "describe_shared"],
)
boss = Agent(name="boss", tools=[hand, "read", "agent:boss"], max_depth=2, max_calls=12)
