"""An awkward value arrives exactly or gets a clear error, and its session goes on and replays."""

import asyncio
import datetime
import json
from decimal import Decimal

import pytest

from tests.rig.model import call, script
from tests.rig.observing import refusal

DIGITS = "0." + "123456789" * 4

ARGUMENTS = [
    ("text", '"a\\u0000b"', repr("a\0b")),
    ("text", '"订单 \\u9000\\ud83d\\ude00"', repr("订单 退😀")),
    ("text", '"a\\ud800"', ("invalid_arguments", "surrogate")),
    ("text", '"a\ud800"', ("invalid_arguments", "surrogate")),
    ("count", str(10**400), str(10**400)),
    ("count", "9" * 4300, "9" * 4300),
    ("count", "9" * 4301, ("invalid_arguments", "more than 4300 digits")),
    ("amount", "NaN", ("invalid_arguments", "not a finite number")),
    ("amount", '"NaN"', ("invalid_arguments", "amount: ")),
    ("amount", '"1.10"', repr(Decimal("1.10"))),
    ("amount", f'"{DIGITS}"', repr(Decimal(DIGITS))),
    ("amount", DIGITS, repr(Decimal(DIGITS))),
    ("amount", str(10**40 + 1), repr(Decimal(10**40 + 1))),
    ("day", '"2024-02-29"', repr(datetime.date(2024, 2, 29))),
    ("day", '"2023-02-29"', ("invalid_arguments", "day: ")),
    ("data", '"a\\u0000é"', repr("a\0é".encode())),
]
RESULTS = {
    "nul": "a\0b",
    "nul inside": '{"a\\u0000":["\\u0000"]}',
    "chinese": "订单已退款",
    "huge": str(10**400),
    "endless": ("invalid_output", "no JSON form"),
    "surrogate": ("invalid_output", "surrogate"),
    "surrogate inside": '{"a":"\\ud800"}',
    "nan": ("invalid_output", "no JSON form"),
    "decimal": '"1.10"',
    "decimal nan": '"NaN"',
    "date": '"2024-02-29"',
    "bytes": '"abc"',
    "binary": ("invalid_output", "no JSON form"),
}


async def assert_goes_on(client, session_id):
    again = await client.run("awkward", script(text="Still here."), session_id=session_id)
    assert again.output == "Still here."
    assert not (await client.replay(session_id)).divergence


async def assert_outcome(fleet, client, made, expected):
    run = await client.run("awkward", script([made], text="Done."))
    told = json.loads(fleet.model.requests[run.session_id][-1])["messages"][-1]["content"]
    if isinstance(expected, str):
        assert told == run.calls[0].result == expected
    else:
        assert json.loads(told)["error"] == run.calls[0].error == expected[0], made
        assert expected[1] in json.loads(told)["message"]
    await assert_goes_on(client, run.session_id)


async def test_in_arguments(fleet, client):
    async def check(name, value, expected):
        made = {"name": "take", "arguments": f'{{"show": "{name}", "{name}": {value}}}'}
        await assert_outcome(fleet, client, made, expected)

    await asyncio.gather(*(check(*each) for each in ARGUMENTS))


async def test_in_results(fleet, client):
    await asyncio.gather(
        *(assert_outcome(fleet, client, call("give", name=n), e) for n, e in RESULTS.items())
    )


async def test_in_input_and_in_the_answer(client):
    text = f"a\0b 订单 😀 NaN {'9' * 5000} \\ud800"
    run = await client.run("awkward", text)
    assert (run.input, run.output) == (text, f"You said: {text}")
    await assert_goes_on(client, run.session_id)


@pytest.mark.parametrize(
    "value", ["a\ud800", b"\xff", float("nan"), Decimal(1), datetime.date.min], ids=ascii
)
async def test_input_that_is_not_text_is_refused_before_it_reaches_the_session(client, value):
    run = await client.run("awkward", "Hello.")
    error = await refusal(client.run("awkward", value, session_id=run.session_id))
    assert "input" in str(error)
    await assert_goes_on(client, run.session_id)
