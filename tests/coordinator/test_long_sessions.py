"""Truncation and compaction, through the running system."""

import json
import re
from itertools import pairwise

from tests.rig.lengthy import noise
from tests.rig.model import call, script
from tests.rig.observing import kinds, requests, run_step, shown
from tests.rig.walking import is_summary, tokens, walker


def check_calls_have_their_results(request):
    messages = request["messages"]
    called = [each["id"] for message in messages for each in message.get("tool_calls", ())]
    assert called == [each["tool_call_id"] for each in messages if each["role"] == "tool"]


async def test_500_steps_of_20_kb_fit_a_context_of_8000_tokens(fleet, client):
    size_query = "SELECT pg_database_size(current_database()) - pg_total_relation_size('staged')"
    before = (await fleet.sql(size_query))[0][0]
    fleet.model.players["Walk far."] = walker(500)
    run = await client.run("marathon", "Walk far.")
    assert (run.status, run.output, run.steps) == ("completed", noise(-3, 12), 502)
    assert (await fleet.sql(size_query))[0][0] - before < 2 * 500 * 20_000
    assert all(len(each.result) == 20_000 for each in run.calls[:500])

    sent = requests(fleet, run)
    for request in sent:
        assert tokens(request) + request["max_tokens"] <= 8000
        check_calls_have_their_results(request)
    steps = [each["messages"] for each in sent if not is_summary(each)]
    assert all({"role": "user", "content": "Walk far."} in each for each in steps)
    assert sum(later[: len(earlier)] == earlier for earlier, later in pairwise(steps)) > 250
    logged = kinds(await client.events(run.session_id))
    assert 0 < logged.count("history_summarised") < 50
    report = await client.replay(run.session_id)
    assert (report.divergence, report.prompts) == ("", 502)


async def test_an_overflow_compacts_and_asks_again(fleet, client):
    fleet.model.players["Walk on."] = walker(12, context=3000)
    run = await client.run("frugal", "Walk on.")
    assert (run.reason, run.output) == (None, noise(-3, 12))
    failures = [
        e.model_failed for e in await client.events(run.session_id) if e.HasField("model_failed")
    ]
    assert 0 < len(failures) < 4 and failures[0].context_tokens == 3000
    assert not (await client.replay(run.session_id)).divergence


async def test_input_that_can_never_fit_fails_its_run_and_not_the_session(fleet, client):
    huge = "word " * 30_000

    def play(request):
        return {"refusal": "The prompt is too long."} if tokens(request) > 6000 else {"text": "Hi."}

    fleet.model.players[huge] = play
    run = await client.run("marathon", huge)
    assert run.status == "failed" and "too long" in run.reason
    assert len(requests(fleet, run)) == 1
    assert (await client.run("marathon", "Hello.", session_id=run.session_id)).output == "Hi."


async def test_a_run_goes_on_when_the_model_writes_no_summary(fleet, client):
    fleet.model.players["Walk alone."] = walker(40, summary={"refusal": "No."})
    run = await client.run("marathon", "Walk alone.")
    assert (run.status, run.output) == ("completed", noise(-3, 12))
    events = await client.events(run.session_id)
    assert any(each.history_summarised.failure for each in events)


async def test_a_large_result_is_previewed_and_its_pages_add_up_to_it(fleet, client):
    pages = []

    def play(request):
        last = request["messages"][-1]
        if last["role"] == "user":
            return {"calls": [call("dump", times=9000)]}
        *_, text = last["content"].split("]\n", 2)
        text, _, footer = text.rpartition("\n[")
        offset = ["0"] if footer.startswith("Truncated") else re.findall(r"offset (\d+)", footer)
        pages.append(text)
        return (
            {"calls": [call("read_result", source="r1", offset=int(offset[0]))]}
            if offset
            else {"text": "Read."}
        )

    fleet.model.players["Read it all."] = play
    run = await client.run("courier", "Read it all.")
    assert run.status == "completed"
    assert "".join(pages[1:]) == run.calls[0].result == 'a"\\\n\0世界 ' * 9000
    first, second, *_ = requests(fleet, run)
    assert "read_result" not in shown(first) and "read_result" in shown(second)

    await fleet.sql(
        """UPDATE events SET body = overlay(body PLACING 'b'
            FROM position('a"' IN substring(body FROM 100000)) + 99999)
        WHERE session_id = $1 AND kind = 'call_ended' AND call = 1""",
        run.session_id,
    )
    assert "The result of call 1" in (await client.replay(run.session_id)).divergence


async def test_a_step_shares_its_budget_and_small_results_stay_whole(fleet, client):
    sizes = [20_000] * 5 + [100]
    calls = [call("fetch", seed=n, size=size) for n, size in enumerate(sizes)]
    run = await run_step(client, *calls, agent="marathon")
    last = requests(fleet, run)[-1]
    assert ["[Truncated" in each["content"] for each in last["messages"][-6:]] == [True] * 5 + [
        False
    ]
    assert tokens(last) < 3000


async def test_an_agent_that_uses_none_of_this_is_shown_none_of_it(fleet, client):
    run = await client.run("frugal", script([call("fetch", seed=1, size=5000)], text="Done."))
    first, second = requests(fleet, run)
    assert shown(first) == shown(second) == ["fetch"]
    assert second["messages"][:2] == first["messages"] and len(second["messages"]) == 4
    assert second["messages"][-1]["content"] == run.calls[0].result
    assert not re.search("value_from|read_result|search_tools|r1", json.dumps(first))
