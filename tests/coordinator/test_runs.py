import hashlib
import json

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import errors, kinds, most_at_once, results, run_step, spans, start_step


async def test_a_reply_without_calls_is_the_answer(client):
    run = await client.run("agent", "héllo \0 世界")
    assert (run.status, run.output, run.calls) == ("completed", "You said: héllo \0 世界", [])
    assert (run.steps, run.usage.prompt_tokens, run.usage.completion_tokens) == (1, 11, 7)


async def test_calls_run_together_in_both_lanes_and_are_read_in_the_models_order(fleet, client):
    run = await start_step(
        fleet,
        client,
        call("read", label="a", seconds=0.6, until="both lanes"),
        call("sync_read", label="b", seconds=0.5, until="both lanes"),
        call("sync_read", label="c", seconds=0.5, until="both lanes"),
        call("read", label="d", seconds=0.4, until="both lanes"),
    )
    (fleet.folder / "both lanes").touch()
    run = await client.wait(run.session_id)
    assert results(run) == ["a", "b", "c", "d"]
    assert most_at_once(spans(fleet, run).values()) == 4
    assert [each.duration >= 0.4 for each in run.calls] == [True] * 4


@pytest.mark.parametrize(
    "value",
    [2**70 + 1, {"a": [1.5, None, True]}, ["\0", "世界", "🎉"], None, 0.1, []],
)
async def test_a_value_reaches_the_tool_and_comes_back_as_compact_json(client, value):
    run = await run_step(client, call("echo", value=value))
    assert results(run) == [json.dumps(value, separators=(",", ":"), ensure_ascii=False)]
    assert run.calls[0].arguments == {"value": value}


async def test_text_is_read_as_it_is(client):
    run = await run_step(client, call("echo", value='a "b"\n\0'), call("echo", value=""))
    assert results(run) == ['a "b"\n\0', ""]
    assert [each.result for each in run.calls] == ['a "b"\n\0', ""]


async def test_a_large_result_arrives_whole_and_one_past_the_limit_is_an_error(client):
    steps = [[call("repeat", text="ab", times=5 * 2**20), call("repeat", text="ab", times=2**24)]]
    run = await client.run("agent", script(*steps, text="done"))
    assert run.calls[0].result == "ab" * 5 * 2**20
    assert run.calls[1].error == "invalid_output"
    assert "16 MiB" in run.calls[1].message


async def test_a_tool_from_a_ready_schema_gets_keywords(client):
    run = await run_step(client, call("from_schema", a=2), call("from_schema", a=2, c=1))
    assert (run.calls[0].result, run.calls[1].error) == ("3", "invalid_arguments")


async def test_the_models_mistakes_are_results_and_cost_no_sibling(fleet, client):
    run = await run_step(
        client,
        call("raed", label="x"),
        call("read", label=7, colour="red"),
        {"name": "read", "arguments": '{"label": "cut'},
        call("weeks", span={"days": 8}),
        call("read", label="fine"),
    )
    expected = ["unknown_tool", "invalid_arguments", "truncated", "invalid_arguments", None]
    assert errors(run) == expected
    assert "label" in run.calls[1].message and "colour" in run.calls[1].message
    assert "use whole weeks" in run.calls[3].message
    assert list(spans(fleet, run)) == ["fine"]
    history = json.loads(fleet.model.requests[run.session_id][-1])["messages"][2]
    assert history["tool_calls"][2]["function"]["arguments"] == "{}"


async def test_the_last_call_before_the_token_limit_never_runs(client):
    calls = [call("read", label="a"), call("write", label="b")]
    run = await client.run("agent", script({"calls": calls, "finish": "length"}))
    assert errors(run) == [None, "truncated"]


async def test_a_tool_error_reaches_the_model_with_its_own_code(client):
    run = await run_step(client, call("fail_read", how="business"))
    assert json.loads(results(run)[0]) == {
        "error": "no_such_order",
        "message": "Ask for the number again.",
        "retryable": False,
    }


async def test_any_other_exception_goes_only_to_the_log(fleet, client):
    run = await run_step(client, call("fail_read", how="bug"))
    assert errors(run) == ["tool_failed"]
    assert b"hunter2" not in b"".join(fleet.model.requests[run.session_id])
    (attempt,) = run.calls[0].proto.attempts
    assert "Traceback" in attempt.detail and "hunter2" in attempt.detail


async def test_a_slow_call_times_out_alone(client):
    run = await run_step(
        client, call("short_read", label="a", seconds=30), call("read", label="b", seconds=0.5)
    )
    assert errors(run) == ["timeout", None]
    assert len(run.calls[0].proto.attempts) == 1


async def test_the_step_cap_stops_the_run_with_its_last_text(client):
    step = {"calls": [call("read", label="a")], "text": "Looking."}
    run = await client.run("brief", script(step, step, step))
    assert (run.status, run.steps, run.output) == ("stopped", 3, "Looking.")
    assert "max_steps" in run.reason
    assert [each.result for each in run.calls] == ["a", "a"]


async def test_calls_past_the_cap_are_refused_and_stop_the_run(client):
    run = await run_step(client, *[call("read", label="a")] * 5, agent="brief")
    assert (run.status, "max_calls" in run.reason) == ("stopped", True)
    assert [each.error for each in run.calls] == [None, None, None, "denied", "denied"]


async def test_an_answer_that_was_cut_off_is_not_called_complete(client):
    run = await client.run("agent", script(text="The answer is", finish="length"))
    assert (run.status, run.output) == ("stopped", "The answer is")


async def test_later_runs_extend_the_prompt_on_any_coordinator(fleet, client, other_client):
    first = await run_step(client, call("read", label="a"))
    second = await other_client.run("agent", "And now?", session_id=first.session_id)
    assert (second.session_id, second.output) == (first.session_id, "You said: And now?")
    prompts = [body.partition(b'],"tools"')[0] for body in fleet.model.requests[first.session_id]]
    assert prompts[1].startswith(prompts[0]) and prompts[2].startswith(prompts[1])
    session = await client.get_session(first.session_id)
    assert [run.id for run in session.runs] == [first.id, second.id]
    assert kinds(await client.events(first.session_id)).count("agent_pinned") == 1


async def test_the_log_holds_each_requests_settings_and_the_hash_of_what_was_sent(fleet, client):
    run = await run_step(client, call("read", label="a"), agent="brief")
    events = await client.events(run.session_id)
    assert kinds(events) == [
        *("run_started", "agent_pinned", "model_requested", "model_replied"),
        *("attempt_sent", "call_ended", "model_requested", "model_replied", "run_ended"),
    ]
    requests = [each.model_requested for each in events if each.HasField("model_requested")]
    for request, body in zip(requests, fleet.model.requests[run.session_id], strict=True):
        assert request.digest == hashlib.sha256(body).digest()[:16]
        settings = {"model": "scripted", "max_tokens": 99, "temperature": 0.5}
        assert json.loads(request.settings) == settings
    assert f"-{fleet.workers[0].pid}-" in events[5].call_ended.outcome.worker


async def test_a_read_starts_while_the_model_is_writing_and_a_write_does_not(fleet, client):
    calls = [call("read", label="a"), call("write", label="b"), call("read", label="c")]
    step = {"calls": calls, "pause": 0.05, "unfinished_until": "early"}
    run = await client.start("agent", script(step))
    await until(lambda: fleet.journal(session=run.session_id, label="a"))
    fleet.model.gates["early"].set()
    run = await client.wait(run.session_id)
    assert results(run) == ["a", "b", "c"]
    replied = (await client.events(run.session_id))[3].time.ToNanoseconds()
    started = [each.proto.attempts[0].start_time.ToNanoseconds() for each in run.calls]
    assert started[0] < replied < started[1] < started[2]
    assert len(fleet.journal(session=run.session_id, what="start")) == 3


async def test_an_early_read_of_a_broken_reply_is_logged_and_leaves_no_memory(fleet, client):
    calls = [call("remember", key="k", value=1), call("read", label="b"), call("read", label="c")]
    step = {"calls": calls, "pause": 0.05, "unfinished_until": "broken", "faults": ["break", 400]}
    run = await client.start("agent", script(step))
    await until(lambda: fleet.journal(session=run.session_id, label="b"))
    fleet.model.gates["broken"].set()
    run = await client.wait(run.session_id)
    assert (run.status, run.calls) == ("failed", [])
    assert "attempt_discarded" in kinds(await client.events(run.session_id))
    assert (await client.get_session(run.session_id)).memory == {}
