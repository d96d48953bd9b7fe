"""A what-if's or a case's trace shows what was done, and no request that was not made."""

import asyncio

import pytest

from tests.rig.fleet import until
from tests.rig.model import call, script
from tests.rig.otlp import trace_id_of, tree_of


@pytest.fixture
def traced(fleet):
    """Waits for the next trace that has this method at its root, and compares it."""
    earlier = {span.proto.trace_id for span in fleet.otlp.spans}

    async def check(method, below):
        def root():
            new = (span.proto for span in fleet.otlp.spans if span.proto.trace_id not in earlier)
            return next((span for span in new if span.name.endswith(method)), None)

        trace_id = (await until(root)).trace_id.hex()
        expected = f"toolrail.v1.CoordinatorService/{method} [coordinator]\n{below}"
        assert await tree_of(fleet, trace_id, expected) == expected
        return fleet.otlp.trace(trace_id)

    return check


async def test_a_what_if_that_asks_the_model_leaves_its_source_alone(fleet, traced):
    client = fleet.client()
    run = await client.run("agent", script([call("save")], text="Done."))
    await client.what_if(run.session_id)
    below = """\
  invoke_agent agent [coordinator]
    step [coordinator]
      chat scripted [coordinator]
    step [coordinator]
      chat scripted [coordinator]"""
    *_, last = (span for span in await traced("ReplayWhatIf", below) if "chat" in span.proto.name)
    sent = fleet.model.headers[last.attributes["gen_ai.conversation.id"]][-1]
    assert last.proto.span_id.hex() in sent["traceparent"]
    source = await trace_id_of(client, run)
    await until(lambda: len(fleet.otlp.trace(source)) == 10)


async def test_a_recorded_reply_result_or_check_has_no_span(fleet, traced):
    client = fleet.client()
    run = await client.run("careful", script([call("look", secret="a")], text="Done."))
    await client.what_if(run.session_id, ask="never")
    below = """\
  invoke_agent careful [coordinator]
    step [coordinator]
    step [coordinator]"""
    (whole,) = (e for e in await traced("ReplayWhatIf", below) if "invoke_agent" in e.proto.name)
    assert whole.attributes["toolrail.trial"] is True
    assert whole.attributes["toolrail.trial.source"] == run.session_id


async def test_a_case_that_is_cut_short_after_a_live_read_leaves_no_orphan(fleet, traced):
    text = script([call("look", secret="hunter2")], [call("save")], text="Done.")
    verdict = await fleet.client().try_case("agent", text, ["crash"], live_reads=True)
    assert verdict.trial.cut_short and verdict.trial.live_reads == 1
    below = """\
  invoke_agent agent [coordinator]
    step [coordinator]
      chat scripted [coordinator]
      attempt look [coordinator]
        queue wait [coordinator]
        execute_tool look [worker]
          query [worker]
    step [coordinator]
      chat scripted [coordinator]"""
    spans = await traced("TryCase", below)
    assert b"hunter2" not in b"".join(span.proto.SerializeToString().lower() for span in spans)


async def test_a_case_that_its_client_drops_leaves_no_orphan(fleet, traced):
    asked, text = len(fleet.model.requests), script(text="Done.", until="never")
    trying = asyncio.create_task(fleet.client().try_case("agent", text, []))
    await until(lambda: len(fleet.model.requests) > asked)
    trying.cancel()
    below = """\
  invoke_agent agent [coordinator]
    step [coordinator]
      chat scripted [coordinator]"""
    await traced("TryCase", below)
