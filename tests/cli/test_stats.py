import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
import typer

from tests.rig.model import call
from tests.rig.observing import run_step
from toolrail_cli.commands.stats import moment


async def test_feedback_shows_in_the_table_its_hints_and_the_json(fleet, client):
    since = "--since", datetime.now(UTC).isoformat(), "--agent", "brief"
    run = await run_step(client, call("read", label="a"), call("nope"), agent="brief")
    verdict = "calls", "feedback", run.session_id, 1, "--wrong", "--expected", "write", "--json"
    assert json.loads((await fleet.toolrail(*verdict))[1])["feedback"]["expected_tool"] == "write"

    (_, table, _), (_, text, _) = await asyncio.gather(
        fleet.toolrail("stats", *since), fleet.toolrail("stats", *since, "--json")
    )
    rows = [" ".join(line.split()) for line in table.splitlines()]
    assert " 1 2.0 2 0.0% of 1 100.0% 50.0% " in rows[3]
    assert rows[6].endswith("(no such tool) - 1 unknown unknown 100.0% - - - 0 1 unknown_tool")
    assert "write was most often meant" in table
    (agent,) = json.loads(text)["agents"]
    assert agent["usage"]["prompt_tokens"] == 22
    assert [tool["calls"]["selection"]["rate"] for tool in agent["tools"]] == [None, 0]


def test_a_moment_is_a_time_ago_or_a_date():
    before, found, after = datetime.now(UTC), moment("7d"), datetime.now(UTC)
    assert before <= found + timedelta(days=7) <= after
    assert moment("2027-01-31") == moment("2027-01-31T02:00+02:00")
    for text in ("", "7", "1y", "-1d", "yesterday", "9" * 30 + "d", "0001-01-01T00:00+05:00"):
        with pytest.raises(typer.BadParameter, match="is not a time ago"):
            moment(text)
