import asyncio
import json
import os
import random
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from tests.worker.test_execution import execute
from toolrail import Context, File, Secret, Tool, resource, tool
from toolrail.hosts import LocalHost
from toolrail.payloads import to_json
from toolrail.scrubbing import scrubber_for
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.runner_pb2 import Job
from toolrail.v1.transport_pb2 import Attempt
from toolrail_worker.contexts import Contexts
from toolrail_worker.printing import Printing
from toolrail_worker.runner.app import App
from toolrail_worker.runner.execution import Execution
from toolrail_worker.runner.resources import OpenResources
from toolrail_worker.runner.tracing import within_trace_of

TOKEN, HIDDEN = "sk-live-01234é56789", "**********"
CONTEXT = json.dumps({"token": TOKEN})
NEW_KEY = "a-key-just-issued"
MARKED = {"writeOnly": True}


def outcome_of(function, output=None, host=None, **fields):
    made = Tool(name="f", description="", parameters={}, function=function, output=output)
    return execute(made, host or LocalHost(), **fields)


@dataclass
class Card:
    number: Secret[int]


class Wallet(BaseModel):
    key: Secret[str]
    cards: list[Card] = []


@pytest.mark.parametrize(
    ("output", "value", "shown"),
    [
        (None, {"a": Secret(1), "b": Card(Secret(2))}, {"a": HIDDEN, "b": {"number": HIDDEN}}),
        (None, Wallet(key="k"), {"key": HIDDEN, "cards": []}),
        (list[Card] | None, [Card(4111)], [{"number": HIDDEN}]),
        (
            {"properties": {"a": {"type": "integer"} | MARKED}},
            {"a": 1, "b": 2},
            {"a": HIDDEN, "b": 2},
        ),
        ({"properties": {"a": MARKED}}, {"a": None}, {"a": None}),
        ({"properties": {"a": {"format": "password"}}}, '{"a": "b"}', {"a": HIDDEN}),
        (
            {"properties": {"a": {}}, "additionalProperties": MARKED},
            {"a": 1, "b": 2},
            {"a": 1, "b": HIDDEN},
        ),
        ({"patternProperties": {"^k": MARKED}}, {"k1": 1, "a": 2}, {"k1": HIDDEN, "a": 2}),
        ({"prefixItems": [{}, MARKED]}, [1, 2, 3], [1, HIDDEN, 3]),
        ({"properties": {"a": MARKED, "b": {"$ref": "#"}}}, {"b": {"a": 1}}, {"b": {"a": HIDDEN}}),
        ({"$defs": {"a": {"$anchor": "k"} | MARKED}, "items": {"$ref": "#k"}}, [1], [HIDDEN]),
    ],
)
def test_a_marked_field_is_withheld(output, value, shown):
    assert json.loads(outcome_of(lambda: value, output).result) == shown


def test_the_numbers_beside_a_secret_field_keep_their_digits():
    text = '{"key":"k","sums":[12345678901234567.89,1.10]}'
    outcome = outcome_of(lambda: text, {"properties": {"key": MARKED}})
    assert outcome.result == text.replace('"k"', f'"{HIDDEN}"')


def test_a_faulty_result_with_a_secret_field_is_not_logged():
    outcome = outcome_of(
        lambda: {"key": TOKEN}, {"properties": {"key": MARKED}, "required": ["id"]}
    )
    assert outcome.ending == pb.ENDING_INVALID_OUTPUT and "sk-live" not in str(outcome)


def test_a_secret_is_scrubbed_before_its_traceback_is_cut():
    def fail():
        raise ValueError(TOKEN * 10_000)

    assert "live" not in outcome_of(fail, context=CONTEXT).detail


def test_text_that_spells_json_stays_json():
    outcome = outcome_of(lambda: '{"pin": 1234}', context='{"pin":1234}')
    assert outcome.result == '{"pin": "[secret:pin]"}'


def test_a_text_file_is_mended_and_any_other_with_a_secret_is_refused():
    host, data = LocalHost(), f"a {TOKEN}".encode()
    mended = File(b"a [secret:token]", "text/csv", "[secret:token].csv")
    outcome = outcome_of(lambda: File(data, "text/csv", f"{TOKEN}.csv"), host=host, context=CONTEXT)
    assert (json.loads(outcome.result)["file"], list(outcome.files)) == (mended.id, [mended.info])
    refused = outcome_of(lambda: File(data, "image/png"), host=host, context=CONTEXT)
    assert "holds a secret" in refused.cause and list(host.contents.values()) == [mended.data]


def test_a_short_unmarked_value_in_a_binary_file_is_chance():
    file = File(b"%PDF /Widths [1000 500]", "application/pdf")
    assert list(outcome_of(lambda: file, context='{"limit":1000}').files) == [file.info]
    assert "holds a secret" in outcome_of(lambda: file, context='{"pin":1000}').cause


async def test_memory_is_still_masked_once_a_call_has_started_again_for_a_resource():
    @resource
    async def feed():
        return "news"

    @tool(effect="read")
    async def fetch(ctx: Context) -> str:
        """Fetch the news."""
        ctx.memory[TOKEN] = ctx.memory["saved"] == TOKEN
        return ctx.resource(feed)

    saved = scrubber_for(Attempt(context=CONTEXT)).stow(to_json(TOKEN))
    job = Job(
        tool="fetch", attempt=Attempt(arguments="{}", context=CONTEXT, memory={"saved": saved})
    )
    resources = OpenResources(asyncio.get_running_loop(), ExitStack())
    execution = Execution(job, App({"fetch": fetch}, {}, None), resources)
    ((key, value),) = execution.returned(await execution.call()).outcome.memory.items()
    assert key.startswith("[secret:token") and value == "true"


def test_a_later_attempt_is_scrubbed_of_its_sessions_earlier_context():
    contexts = Contexts()
    contexts.begin(Attempt(session_id="a", context=CONTEXT))
    for session_id, shown in [("a", "[secret:token]"), ("b", TOKEN)]:
        contexts.begin(later := Attempt(session_id=session_id))
        assert outcome_of(lambda: TOKEN, earlier_contexts=later.earlier_contexts).result == shown


def test_a_running_attempts_secret_outlasts_any_number_of_later_sessions():
    contexts = Contexts()
    contexts.begin(Attempt(token=b"long", session_id="a", context=CONTEXT))
    for number in range(5000):
        contexts.begin(Attempt(token=b"short", session_id=str(number), context='{"a":1}'))
        contexts.end(b"short")
    assert contexts.scrub(TOKEN.encode())[0] == b"[secret:token]"


def test_output_is_scrubbed_however_it_is_split(tmp_path):
    chance, contexts = random.Random(1), Contexts()
    contexts.begin(Attempt(context=CONTEXT))
    data = b"".join(
        chance.choices([TOKEN.encode(), b"\n", b"\xff\0", b"x" * 9000], [9, 0.1, 2, 2], k=900)
    )
    with (tmp_path / "log").open("wb") as log:
        printing, at = Printing(contexts, log.fileno()), 0
        with printing.pipes() as (out, _):
            while at < len(data):
                at += os.write(out, data[at : at + chance.choice([1, 7, 5000])])
                os.sched_yield()
        printing.finish(20)
    assert (tmp_path / "log").read_bytes() == data.replace(TOKEN.encode(), b"[secret:token]")


def test_the_private_hook_scrubs_spans_for_an_apps_own_provider():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with (
        within_trace_of(Attempt(context=CONTEXT)),
        pytest.raises(ValueError, match="live"),
        provider.get_tracer("app").start_as_current_span(TOKEN, attributes={"a": [TOKEN], "b": 1}),
    ):
        raise ValueError(TOKEN)
    (span,) = exporter.get_finished_spans()
    assert "live" not in span.to_json() and span.to_json().count("[secret:token]") == 5
    assert span.attributes["b"] == 1


def test_a_secret_field_and_an_earlier_contexts_secret_stay_out_of_memorys_keys():
    def remember(ctx: Context):
        ctx.memory[f"new {NEW_KEY}"], ctx.memory[f"old {TOKEN}"] = 1, 2
        return {"key": Secret(NEW_KEY)}

    memory = outcome_of(remember, earlier_contexts=[CONTEXT]).memory
    assert sorted(memory.values()) == ["1", "2"]
    assert not any(secret in key for key in memory for secret in (NEW_KEY, TOKEN))
