import asyncio
from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from toolrail_coordinator import lull

IDLE, BUSY = 0.00001, 0.0009


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        pytest.param([], 1, id="an idle loop is not waited for"),
        pytest.param([0.00025], 1 + 13, id="a little work needs a little quiet"),
        pytest.param([BUSY, *[IDLE] * 5] * 3 + [BUSY, 0.000015], 20 + 49, id="gaps do not end it"),
        pytest.param(repeat(BUSY), 23, id="a loop that is never idle is waited for 20 ms"),
    ],
)
async def test_how_many_turns_a_lull_takes(monkeypatch, turns, expected):
    lengths, taken = chain(turns, repeat(IDLE)), []

    async def take_a_turn(_):
        taken.append(next(lengths))
        await asyncio.sleep(0)

    monkeypatch.setattr(lull, "asyncio", SimpleNamespace(sleep=take_a_turn))
    monkeypatch.setattr(lull, "time", SimpleNamespace(monotonic=lambda: sum(taken)))
    await lull.lull()
    assert len(taken) == expected
