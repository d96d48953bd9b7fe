import asyncio
import json
import os
from datetime import UTC, datetime

import pytest

from tests.rig.fleet import TOOLRAIL
from tests.rig.model import call, script

pytestmark = pytest.mark.slow

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b[bold]\u202e:smile:"


async def test_list_and_show(fleet, client):
    steps = [call("remember", key="k", value=[1]), call("fail_read", how="bug")]
    run = await client.run("agent", script(steps, text="All done."), user="u-9")

    filters = "--user", "u-9", "--status", "completed"
    _, out, _ = await fleet.toolrail("sessions", "list", "--limit", 1, *filters)
    assert out.splitlines()[1].split()[:4] == [run.session_id, "agent", "u-9", "completed"]

    _, out, _ = await fleet.toolrail("sessions", "show", run.session_id, "--full")
    for words in ["✓ 1 remember", " ms on ", "✗ 2 fail_read", "Traceback", "All done.", "k = [1]"]:
        assert words in out

    _, out, _ = await fleet.toolrail("sessions", "show", run.session_id, "--json")
    shown = json.loads(out)
    assert (shown["status"], shown["memory"]) == ("completed", {"k": [1]})
    assert shown["runs"][0]["calls"][0]["arguments"] == {"key": "k", "value": [1]}
    assert len(shown["log"]) == shown["events"]


async def test_memory_is_shown_now_or_as_of_an_event(fleet, client):
    text = script([call("remember", key="k", value=HOSTILE)])
    run = await client.run("agent", text, memory={"k": 2**70})
    command = "sessions", "memory", run.session_id
    (_, now, _), (_, then, _) = await asyncio.gather(
        fleet.toolrail(*command), fleet.toolrail(*command, "--at", 1, "--json")
    )
    assert now.startswith('k = "') and "[bold]" in now and not set("\x1b\x07\u202e") & set(now)
    assert json.loads(then) == {"k": 2**70}


async def test_a_result_is_exact_in_a_pipe_and_inert_on_a_terminal(fleet, client):
    text = f"{HOSTILE}\r\n\0é"
    calls = [call("repeat", text=text, times=120_000), call("echo", value=HOSTILE), call("nope")]
    run = await client.run("agent", script(calls, text="Done."))
    command = "calls", "result", run.session_id
    piped, failed, shown = await asyncio.gather(
        fleet.toolrail(*command, 1), fleet.toolrail(*command, 3), on_a_terminal(fleet, *command, 2)
    )
    assert piped == (0, text * 120_000, "")
    assert failed[:2] == (1, "") and "Call 3 failed as unknown_tool" in failed[2]
    assert shown.startswith("\\x1b]0;title") and not set("\x1b\x07\u202e") & set(shown)


async def on_a_terminal(fleet, *arguments):
    ours, theirs = os.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        process = await asyncio.create_subprocess_exec(
            *TOOLRAIL,
            *map(str, arguments),
            env=fleet.environment(TERM="xterm", NO_COLOR=""),
            stdout=terminal,
        )
        assert await process.wait() == 0
        return screen.read(4096).decode()


async def test_users_text_stays_text_in_the_terminal(fleet, client):
    since = datetime.now(UTC).isoformat()
    steps = [call("echo", value=HOSTILE), call(HOSTILE), call("remember", key=HOSTILE, value=1)]
    run = await client.run("agent", script(steps, text=HOSTILE), user=HOSTILE)
    waiting = await client.run("agent", script([call("guarded_write", label=HOSTILE)]))
    made = {"id": "1", "function": {"name": HOSTILE, "arguments": HOSTILE}}
    transcript = json.dumps([{"role": "assistant", "tool_calls": [made]}]).encode()
    (imported,) = await client.import_sessions(transcript, agent=HOSTILE)
    verdict = {"expected_tool": f"{HOSTILE}2", "by": HOSTILE, "note": HOSTILE}
    await client.record_feedback((imported, 1), right_tool=False, **verdict)
    commands = [
        ["sessions", "list"],
        ["sessions", "show", run.session_id, "--full"],
        ["sessions", "show", imported],
        ["replay", run.session_id],
        ["replay", run.session_id, "--step", 2],
        ["calls", "list"],
        ["calls", "pending"],
        ["stats", "--since", since],
    ]
    for status, out, err in await asyncio.gather(*(fleet.toolrail(*each) for each in commands)):
        assert status == 0 and "[bold]" in out and ":smile:" in out
        assert not set("\x1b\x07\x9b\u202e") & set(out + err)
    await client.cancel(waiting)


async def test_a_session_is_shown_in_colour_on_a_terminal(fleet, client):
    run = await client.run("brief", script([call("read", label="a")], text="Done."))
    shown = await on_a_terminal(fleet, "sessions", "show", run.session_id)
    assert "\x1b[32m  ✓ 1 \x1b[0mread" in shown
