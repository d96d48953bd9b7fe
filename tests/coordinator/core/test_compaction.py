"""Generated sessions, kept within small contexts."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import REQUEST, Log, read, started, written
from toolrail.payloads import to_json
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core import asides, budget
from toolrail_coordinator.core.replay import replay
from toolrail_coordinator.core.tokens import estimate
from toolrail_coordinator.window import Window


def size(body):
    """The estimate of all that a server would put before the model."""
    request = json.loads(body)
    parts = [request.get("tools", "")]
    for message in request["messages"]:
        parts += [message["content"] or "", message.get("tool_calls", ""), message["role"]]
    return sum(estimate((p if isinstance(p, str) else to_json(p)).encode()) for p in parts)


class Summariser:
    def __init__(self, context):
        self.context = context

    def settings_for(self, _session, _tenant, tokens, **_):
        return json.dumps({"max_tokens": tokens})

    async def complete(self, body, _session, _trace, reply):
        tokens = json.loads(body)["max_tokens"]
        assert size(body) + tokens <= self.context
        reply.text.add("word " * tokens)


async def play(context, random):
    log = started(read("f"), max_calls=10_000)
    log.lease = SimpleNamespace(tenant="")
    for _ in range(25):
        room = await Window(log, Summariser(context)).make_room("read_result")
        body = log.session.prompt.body(REQUEST)
        assert size(body) + room.reply <= context
        prompt = log.session.prompt
        assert prompt.message_tokens() == sum(each.tokens for each in prompt.messages)
        messages = json.loads(body)["messages"]
        called = [each["id"] for message in messages for each in message.get("tool_calls", ())]
        assert called == [each["tool_call_id"] for each in messages if each["role"] == "tool"]
        assert {"role": "user", "content": log.session.run.started.input} in messages

        log.request()
        calls = [written("f")] * random.choice([0, 1, 1, 1, 3, 12, 60])
        for call in log.reply(*calls, text="word " * random.choice([0, 5, context // 8])):
            text = random.choice(["word ", "世", '"\n\0', "9fA/"]) * random.choice(
                [0, 9, 200, 9000]
            )
            log.append(
                pb.Event(call_ended=pb.CallEnded(call=call.number, outcome=pb.Outcome(result=text)))
            )
        if not calls:
            log.start(f"Input {log.session.head}. " + "word " * random.choice([0, context // 8]))
    return log


@settings(seeded, max_examples=15)
@given(st.sampled_from([3000, 8000, 32_000]), st.randoms(use_true_random=True))
def test_every_request_fits_keeps_its_input_and_replays(context, random):
    log = asyncio.run(play(context, random))
    assert not replay("session", log.events(), log.session.head).divergence
    assert Log(log.stored).session.prompt.body(REQUEST) == log.session.prompt.body(REQUEST)


@pytest.mark.parametrize(
    ("message", "context"),
    [
        ("This model's maximum context length is 8186 tokens on this server.", 8186),
        ("request (9000 tokens) exceeds the available context size (4096 tokens)", 4096),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("Your input exceeds the context window of this model.", 3091),
        ("Rate limit reached: too many tokens per minute.", 0),
    ],
)
def test_an_overflow_is_known_by_the_servers_words(message, context):
    session = started().session
    planned = budget.budget_for(session, None)
    assert budget.after_overflow(session, planned, message) == pytest.approx(context, rel=0.02)


@pytest.mark.parametrize("counted", [400, 7, 0])
def test_a_summary_keeps_its_end_and_is_cut_only_without_a_believable_count(counted):
    summary = "我们查了订单。" * 70 + "待办是退款。"
    kept = asides.shortened(summary, counted, 600)
    assert kept.endswith("待办是退款。") and (kept == summary) == (counted == 400)


@pytest.mark.parametrize(
    ("text", "objects"),
    [
        ("**Supported.**", False),
        ("The answer is not fully supported: no price.", True),
        ("Supported, but the date is UNSUPPORTED.", True),
        ("It isn't supported.", True),
    ],
)
def test_any_doubt_in_a_verdict_is_an_objection(text, objects):
    verdict = asides.verdict(text)
    assert (bool(verdict.objection), verdict.failure) == (objects, "")
