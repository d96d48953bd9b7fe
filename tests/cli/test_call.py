"""`toolrail call`."""

import json

import pytest

from tests.rig.fleet import APP, toolrail
from tests.rig.model import call, script

pytestmark = pytest.mark.slow

OWN_APP = """
from toolrail import Context, File, tool

audit = open("audit.txt", "a")

@tool(effect="read")
def shout(ctx: Context, note: File, times: int) -> dict:
    print("printed")
    audit.write("never flushed")
    ctx.progress("Half \\x1b[2J", 0.5)
    return {"loud": File(note.data.upper() * (6 // times), "text/plain"), "by": ctx.user}
"""


async def test_a_tool_runs_here_with_given_arguments(tmp_path):
    (tmp_path / "app.py").write_text(OWN_APP)
    (tmp_path / "note.txt").write_text("hi")
    command = ["call", "app.py", "shout", "--file", "note=note.txt", "--user", "c-17"]

    status, out, err = await toolrail(*command, '{"times": 3}', "--save", "out", cwd=tmp_path)
    assert (status, json.loads(out)["by"]) == (0, "c-17")
    assert err.startswith("printed\n… 50% Half \\x1b[2J\n")
    assert [each.read_text() for each in (tmp_path / "out").iterdir()] == ["HIHI"]
    assert (tmp_path / "audit.txt").read_text() == "never flushed"

    status, out, err = await toolrail(*command, '{"times": 0}', cwd=tmp_path)
    assert (status, out, err.count('  File "')) == (1, "", 1)
    assert "ZeroDivisionError" in err

    status, _, err = await toolrail(*command, "{}", cwd=tmp_path)
    assert (status, err.startswith('invalid_arguments: "times" is a required')) == (1, True)


async def test_a_logged_call_runs_again_as_it_was_and_a_write_only_if_told(fleet, client):
    appending = [call("append", key="k", value=each) for each in (1, 2, 3)]
    run = await client.run("agent", script(appending, [call("write", label="w")]))
    again = ["call", APP, "--session", run.session_id]
    assert (await fleet.toolrail(*again, "append", "--call", 2, "--yes"))[1] == "[1,2]\n"

    status, _, err = await fleet.toolrail(*again, "write")
    assert (status, "Give --yes" in err) == (1, True)
    assert len(fleet.journal(session=run.session_id, what="start")) == 1
    await fleet.toolrail(*again, "write", "--yes")
    first, second = fleet.journal(session=run.session_id, what="start")
    assert first["key"] == second["key"]
