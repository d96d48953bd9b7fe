"""The tools that the awkward replies call, and tools that take and return awkward values."""

import datetime
from decimal import Decimal

from toolrail import Agent, Tool, tool

STRING = {"type": "string"}
UNIT = {"enum": ["celsius", "fahrenheit"]}


def _echo(name, effect, properties, required=()):
    """A tool whose result is the arguments that reached it."""

    async def function(**arguments):
        return arguments

    parameters = {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }
    return Tool(name=name, description="", parameters=parameters, function=function, effect=effect)


WEATHER_TOOLS = [
    _echo(
        "get_weather",
        "read",
        {"city": STRING, "unit": UNIT},
        ["city"],
    ),
    _echo("list_alerts", "read", {}),
    _echo(
        "save_note",
        "write",
        {"text": STRING, "tags": {"type": "array", "items": STRING}, "count": {"type": "integer"}},
        ["text"],
    ),
]

AWKWARD = {
    "nul": "a\0b",
    "nul inside": {"a\0": ["\0"]},
    "chinese": "订单已退款",
    "huge": 10**400,
    "endless": 10**5000,
    "surrogate": "a\ud800",
    "surrogate inside": {"a": "\ud800"},
    "nan": {"a": float("nan")},
    "decimal": Decimal("1.10"),
    "decimal nan": Decimal("NaN"),
    "date": datetime.date(2024, 2, 29),
    "bytes": b"abc",
    "binary": b"\xff\0",
}


@tool(effect="read")
async def give(name: str):
    return AWKWARD[name]


@tool(effect="read")
async def take(
    text: str = "",
    count: int = 0,
    amount: Decimal = Decimal(0),
    day: datetime.date = datetime.date.min,
    data: bytes = b"",
    *,
    show: str,
) -> str:
    return repr(locals()[show])


weather = Agent(name="weather", tools=WEATHER_TOOLS)
awkward = Agent(name="awkward", tools=[give, take])
