"""Traces and metrics, as a receiver gets them from the separate processes."""

import asyncio
import json
import signal
import sys

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.observing import kinds
from tests.rig.otlp import trace_id_of, tree_of
from tests.rig.walking import is_summary, walker

CLIENT = """
import sys
from opentelemetry import trace
from toolrail import Client
from toolrail.telemetry import exporting

with exporting("client"), trace.get_tracer("shop").start_as_current_span("checkout") as span:
    with Client() as client:
        run = client.run("agent", sys.argv[1])
print(f"{span.get_span_context().trace_id:032x}", run.session_id)
"""
WHOLE_TRACE = """\
checkout [client]
  toolrail.v1.CoordinatorService/StartRun [client]
    toolrail.v1.CoordinatorService/StartRun [coordinator]
      invoke_agent agent [coordinator]
        step [coordinator]
          chat scripted [coordinator]
          attempt look [coordinator]
            queue wait [coordinator]
            execute_tool look [worker]
              query [worker]
          attempt crash [coordinator]
            queue wait [coordinator]
            execute_tool crash [worker]
          attempt save [coordinator]
            queue wait [coordinator]
            execute_tool save [worker]
              insert [worker]
        step [coordinator]
          chat scripted [coordinator]
  toolrail.v1.CoordinatorService/GetRun [client]
    toolrail.v1.CoordinatorService/GetRun [coordinator]"""


async def test_one_trace_runs_from_the_client_into_each_tool_and_is_counted(fleet):
    text = script([call("look", secret="hunter2"), call("crash"), call("save")], text="Done.")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", CLIENT, text),
        env=fleet.environment(**fleet.over_http),
        stdout=asyncio.subprocess.PIPE,
    )
    trace_id, session_id = (await process.communicate())[0].decode().split()
    otlp = fleet.otlp
    assert await tree_of(fleet, trace_id, WHOLE_TRACE) == WHOLE_TRACE

    spans = {span.proto.name: span for span in otlp.trace(trace_id)}
    assert spans["invoke_agent agent"].attributes["gen_ai.conversation.id"] == session_id
    assert spans["chat scripted"].attributes["gen_ai.usage.input_tokens"] == 11
    assert spans["execute_tool crash"].attributes["error.type"] == "crashed"
    assert spans["attempt crash"].attributes["error.type"] == "outcome_unknown"
    sent_to_model = fleet.model.headers[session_id][-1]["traceparent"].split("-")
    assert sent_to_model[1:3] == [trace_id, spans["chat scripted"].proto.span_id.hex()]
    assert b"hunter2" not in b"".join(s.proto.SerializeToString().lower() for s in otlp.spans)

    ended = await until(lambda: otlp.point("toolrail.runs", status="completed"))
    # That export may have read the other instruments before the run ended.
    await until(lambda: otlp.point("toolrail.runs").time_unix_nano > ended.time_unix_nano)
    assert otlp.point("toolrail.calls", tool="look", outcome="ok").as_int == 1
    assert otlp.point("toolrail.calls", tool="crash", outcome="outcome_unknown").as_int == 1
    assert otlp.point("toolrail.tokens", kind="output").as_int == 14
    assert [otlp.point("toolrail.breaker.state", tool=t).as_int for t in ("look", "crash")] == [
        0,
        2,
    ]
    for name in ("toolrail.queue.wait", "gen_ai.execute_tool.duration"):
        assert otlp.point(name, tool="save").count == 1
    assert otlp.point("gen_ai.client.operation.time_to_first_chunk").sum > 0


async def test_requests_that_are_no_steps_of_a_live_run_are_counted_too(fleet):
    def tokens():
        point = fleet.otlp.point("toolrail.tokens", kind="output")
        return point.as_int if point else None

    def requests():
        return sum(map(len, fleet.model.requests.values()))

    client = fleet.client()
    run = await client.run("careful", script([call("look", secret="a")], text="Done."))
    expected = """\
toolrail.v1.CoordinatorService/StartRun [coordinator]
  invoke_agent careful [coordinator]
    step [coordinator]
      chat scripted [coordinator]
      attempt look [coordinator]
        queue wait [coordinator]
        execute_tool look [worker]
          query [worker]
    step [coordinator]
      chat scripted [coordinator]
    chat scripted [coordinator]"""
    trace_id = await trace_id_of(client, run)
    assert await tree_of(fleet, trace_id, expected) == expected
    check = max(fleet.otlp.trace(trace_id), key=lambda span: span.proto.start_time_unix_nano)
    assert check.attributes["gen_ai.usage.output_tokens"] == 7
    assert check.proto.span_id.hex() in fleet.model.headers[run.session_id][-1]["traceparent"]

    before = requests()
    await client.what_if(run.session_id, instructions="Be brief.")
    assert requests() > before
    await until(lambda: tokens() == 7 * requests())


async def test_a_summary_is_a_chat_beside_the_steps(fleet):
    client, fleet.model.players["Walk."] = fleet.client(), walker(30, size=400)
    run = await client.run("walker", "Walk.")
    sent = zip(
        fleet.model.requests[run.session_id], fleet.model.headers[run.session_id], strict=True
    )
    places = [headers["traceparent"] for body, headers in sent if is_summary(json.loads(body))]
    assert places
    trace_id = await trace_id_of(client, run)
    await until(lambda: "  invoke_agent walker [coordinator]" in fleet.otlp.tree(trace_id))
    assert fleet.otlp.tree(trace_id).count("    chat scripted [coordinator]") == len(places)
    ids = {span.proto.span_id.hex() for span in fleet.otlp.trace(trace_id)}
    assert {place.split("-")[2] for place in places} <= ids


@pytest.mark.parametrize("new_input", ["", "Thanks."])
async def test_a_fork_has_a_trace_of_its_own(fleet, new_input):
    client = fleet.client()
    source = await client.run("agent", script([call("look", secret="a")], text="Done."))
    fork = await client.fork(source.session_id, at=2 if new_input else 1, input=new_input)
    await client.wait(fork.session_id)
    (forked,) = (e.forked for e in await client.events(fork.session_id) if e.HasField("forked"))
    expected = """\
toolrail.v1.CoordinatorService/ForkSession [coordinator]
  invoke_agent agent [coordinator]
    step [coordinator]
      chat scripted [coordinator]"""
    assert await tree_of(fleet, forked.traceparent.split("-")[1], expected) == expected
    source_trace = await trace_id_of(client, source)
    await until(lambda: len(fleet.otlp.trace(source_trace)) == 10)


async def test_a_fork_stays_in_its_trace_across_a_takeover(fleet):
    doomed = await fleet.coordinator(**fleet.over_http)
    client, gate = fleet.client(doomed, fleet.coordinators[0]), fleet.folder / "fork killed"
    source = await client.run("agent", script(text="Done."))
    again = script([call("look", secret="a", until=str(gate))], text="Done.")
    fork = await client.fork(source.session_id, at=1, input=again)

    async def traceparent_once_calling():
        events = await client.events(fork.session_id)
        return "attempt_sent" in kinds(events) and events[kinds(events).index("forked")]

    trace_id = (await until(traceparent_once_calling)).forked.traceparent.split("-")[1]
    await until(lambda: len(fleet.otlp.trace(trace_id)) >= 2)
    doomed.signal(signal.SIGKILL)
    gate.touch()
    await client.wait(fork.session_id)
    await until(lambda: len(fleet.otlp.trace(trace_id)) == 11)
    tree = fleet.otlp.tree(trace_id)
    assert [line for line in tree if line[0] != " "] == [tree[0]] and "ForkSession" in tree[0]
    assert "    resume [coordinator]" in tree


async def test_a_batch_is_traced_as_a_run_with_no_model(fleet):
    client = fleet.client()
    made = {"type": "tool_use", "id": "a", "name": "look", "input": {"secret": "s"}}
    trace_id = await trace_id_of(client, await client.execute(made, agent="agent"))
    expected = """\
toolrail.v1.CoordinatorService/ExecuteCalls [coordinator]
  invoke_agent (batches) [coordinator]
    step [coordinator]
      attempt look [coordinator]
        queue wait [coordinator]
        execute_tool look [worker]
          query [worker]"""
    assert await tree_of(fleet, trace_id, expected) == expected


async def test_a_sub_agent_is_in_its_parents_trace(fleet):
    client = fleet.client()
    run = await client.run("lead", script([call("agent", task=script(text="Hi."))], text="Done."))
    trace_id = await trace_id_of(client, run)
    expected = """\
toolrail.v1.CoordinatorService/StartRun [coordinator]
  invoke_agent lead [coordinator]
    step [coordinator]
      chat scripted [coordinator]
      attempt agent [coordinator]
        invoke_agent agent [coordinator]
          step [coordinator]
            chat scripted [coordinator]
    step [coordinator]
      chat scripted [coordinator]"""
    assert await tree_of(fleet, trace_id, expected) == expected


async def test_calls_that_share_a_message_each_stay_in_their_own_trace(fleet):
    client = fleet.client()
    text = script({"calls": [call("look", secret="a")], "until": "together"})
    runs = [await client.start("agent", text) for _ in range(10)]
    fleet.model.gates["together"].set()
    for run in runs:
        await client.wait(run.session_id)
        trace_id = await trace_id_of(client, run)
        await until(lambda t=trace_id: len(fleet.otlp.trace(t)) == 10)
        assert "        query [worker]" in [line[2:] for line in fleet.otlp.tree(trace_id)]


async def test_a_discarded_early_start_and_a_cancelled_request_leave_no_orphan(fleet):
    def queries():
        return sum(span.proto.name == "query" for span in fleet.otlp.trace(trace_id))

    client = fleet.client()
    step = {"calls": [call("look", secret="a")] * 2, "pause": 0.1, "faults": ["break", "stall"]}
    run = await client.start("agent", script(step | {"unfinished_until": "queried"}))
    trace_id = await trace_id_of(client, run)
    await until(queries)
    fleet.model.gates["queried"].set()
    await until(lambda: queries() == 2)
    await client.cancel(run)
    await until(lambda: len(fleet.otlp.trace(trace_id)) == 11)
    assert sum(line[0] != " " for line in fleet.otlp.tree(trace_id)) == 1


async def test_queue_depth_rises_and_falls(fleet):
    def depth():
        point = fleet.otlp.point("toolrail.queue.depth", tool="stranded")
        return point.as_int if point else None

    client = fleet.client()
    run = await client.start("agent", script([call("stranded")] * 3))
    await until(lambda: depth() == 3)
    await client.cancel(run)
    assert await until(lambda: depth() == 0)


async def test_a_log_line_is_json_with_the_session_and_the_trace(fleet):
    client = fleet.client()
    run = await client.run("agent", script(text="ok", faults=[503]))
    (text,) = (each for each in fleet.coordinators[0].log.splitlines() if run.session_id in each)
    line = json.loads(text)
    assert (line["level"], line["session_id"]) == ("warning", run.session_id)
    assert line["trace_id"] == await trace_id_of(client, run)


@pytest.mark.parametrize(
    ("method", "spans_before", "spans_after"), [("StartRun", 2, 11), ("ExecuteCalls", 1, 8)]
)
async def test_a_takeover_leaves_the_trace_whole(fleet, method, spans_before, spans_after):
    doomed = await fleet.coordinator(**fleet.over_http)
    client = fleet.client(doomed, fleet.coordinators[0])
    await client.get_own_key()  # from now on, the request that starts a run also waits for it
    gate = fleet.folder / f"killed in {method}"
    arguments = {"secret": "a", "until": str(gate)}
    made = {"type": "tool_use", "id": "a", "name": "look", "input": arguments}
    running = asyncio.create_task(
        client.run("agent", script([call("look", **arguments)]), user=method)
        if method == "StartRun"
        else client.execute(made, agent="agent", user=method)
    )
    query = f"SELECT CAST(id AS text) FROM sessions WHERE end_user = '{method}'"
    run = await client.get_run((await until(lambda: fleet.sql(query)))[0][0])
    trace_id = await trace_id_of(client, run)

    async def is_calling():
        sent = "attempt_sent" in kinds(await client.events(run.session_id))
        return sent and len(fleet.otlp.trace(trace_id)) >= spans_before

    await until(is_calling)
    doomed.signal(signal.SIGKILL)
    gate.touch()
    assert [each.result for each in (await running).calls] == ["A"]
    await until(lambda: len(fleet.otlp.trace(trace_id)) == spans_after)
    assert [line for line in fleet.otlp.tree(trace_id) if line[0] != " "] == [
        f"toolrail.v1.CoordinatorService/{method} [coordinator]"
    ]
    spans = {span.proto.name: span.proto for span in fleet.otlp.trace(trace_id)}
    assert spans["resume"].links[0].span_id == spans["attempt look"].parent_span_id
