"""A gateway's part of a trace, whether it exports spans or only passes the trace on."""

import asyncio
import signal
import uuid

import aiohttp
import pytest

from tests.cli.test_mistakes import one_line
from tests.rig.console import SECRET, visitor
from tests.rig.fleet import KEY, free_port, until
from tests.rig.model import call, script

VERSION = "2026-07-28"
CHAT = "/v1/chat/completions"
SAVING = script([call("save")], text="Done.")


class Gateway:
    def __init__(self, service, otlp):
        self.service, self.url, self.otlp = service, f"http://{service.address}", otlp

    async def post(self, path, body, trace_id=None, **headers):
        headers = {"authorization": f"Bearer {KEY}"} | headers | place(trace_id)
        async with aiohttp.request("POST", self.url + path, json=body, headers=headers) as reply:
            await reply.read()
            return reply.status

    async def chat(self, trace_id=None, **fields):
        body = {"model": "agent", "messages": [{"role": "user", "content": SAVING}]}
        return await self.post(CHAT, body | fields, trace_id)

    async def call(
        self, name="save", trace_id=None, inner=None, query="", flags="01", arguments=None
    ):
        meta = {
            "io.modelcontextprotocol/protocolVersion": VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"name": name, "arguments": arguments or {}, "_meta": meta | place(inner, flags)}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"mcp-protocol-version": VERSION, "mcp-method": "tools/call", "mcp-name": name}
        return await self.post(f"/mcp{query}", request, trace_id, **headers)

    async def check_above(self, name, trace_id, expected):
        """Wait until these are the span's ancestors, from the root down. They may end after it."""

        def above():
            spans = {span.proto.span_id: span.proto for span in self.otlp.trace(trace_id)}
            span, path = next((each for each in spans.values() if each.name == name), None), []
            while span and (span := spans.get(span.parent_span_id)):
                path.insert(0, span.name.rpartition("Service/")[2])
            return path

        assert await until(lambda: above() == expected)

    async def span(self, name, **attributes):
        def latest():
            named = (each for each in reversed(self.otlp.spans) if each.proto.name == name)
            return next((e for e in named if attributes.items() <= e.attributes.items()), None)

        return await until(latest)


def place(trace_id, flags="01"):
    return {"traceparent": f"00-{trace_id}-{'b' * 16}-{flags}"} if trace_id else {}


async def start(fleet, **settings):
    port = free_port()
    service = fleet.spawn(["gateway", "--port", port], f"127.0.0.1:{port}", **settings)
    return Gateway(await service.says("is listening"), fleet.otlp)


@pytest.fixture(scope="module")
async def exporting(fleet):
    return await start(fleet, **fleet.over_http)


@pytest.fixture
def gateway(exporting):
    exporting.otlp.spans.clear()
    return exporting


async def test_one_that_exports_nothing_keeps_requests_in_their_callers_traces(fleet):
    gateway = await start(fleet)
    first, regenerated, outer, inner = (uuid.uuid4().hex for _ in range(4))
    for trace_id in (first, regenerated):
        assert await gateway.chat(trace_id, toolrail={"conversation": "traced"}) == 200
        await gateway.check_above("invoke_agent agent", trace_id, ["StartTurn"])
    assert sum("invoke_agent" in line for line in fleet.otlp.tree(first)) == 1
    await gateway.call(trace_id=outer)
    await gateway.call(trace_id=first, inner=inner)
    for trace_id in (outer, inner):
        await gateway.check_above("invoke_agent (batches)", trace_id, ["ExecuteCalls"])


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("trace_id", [None, "c" * 32])
async def test_a_chat_is_under_its_requests_span(gateway, trace_id, is_streamed):
    assert await gateway.chat(trace_id, stream=is_streamed) == 200
    span = await gateway.span(f"POST {CHAT}")
    assert (span.service, span.attributes["http.response.status_code"]) == ("toolrail-gateway", 200)
    assert span.proto.parent_span_id.hex() == ("b" * 16 if trace_id else "")
    await gateway.check_above(
        "invoke_agent agent", trace_id or span.proto.trace_id.hex(), [f"POST {CHAT}", "StartTurn"]
    )


@pytest.mark.parametrize(
    ("given", "above"),
    [
        ({}, []),
        ({"trace_id": "c" * 32}, ["POST /mcp"]),
        ({"trace_id": "c" * 32, "inner": "d" * 32}, []),
    ],
)
async def test_an_mcp_call_is_in_the_trace_of_its_meta_or_else_its_header(gateway, given, above):
    assert await gateway.call(**given) == 200
    trace_id = (await gateway.span("tools/call")).proto.trace_id.hex()
    assert trace_id == given.get("inner", given.get("trace_id", trace_id))
    await gateway.check_above(
        "invoke_agent (batches)", trace_id, [*above, "tools/call", "ExecuteCalls"]
    )


async def test_calls_that_go_as_one_batch_link_to_the_sampled_trace_that_has_it(fleet, gateway):
    """They gather while the first holds their conversation."""
    gate, query = fleet.folder / "gathered", "?conversation=together"
    holder, dropped, *kept = (uuid.uuid4().hex for _ in range(4))

    async def arrive(trace_id, flags="01", **arguments):
        arguments["secret"] = "a"
        calling = gateway.call("look", holder, trace_id, query, flags, arguments)
        calls.append(asyncio.create_task(calling))
        await until(lambda: len(key_checks()) == len(calls))

    def key_checks():
        return [each for each in fleet.otlp.trace(holder) if each.proto.name.endswith("GetOwnKey")]

    calls = []
    await arrive(None, until=str(gate))
    await arrive(dropped, flags="00")
    for trace_id in kept:
        await arrive(trace_id)
    gate.touch()
    assert await asyncio.gather(*calls) == [200] * 4

    (link,) = (await gateway.span("batched")).proto.links
    assert link.trace_id.hex() == kept[0]
    await until(lambda: sum("execute_tool" in line for line in fleet.otlp.tree(kept[0])) == 3)
    await until(lambda: fleet.otlp.tree(kept[1]) == ["tools/call [gateway]", "  batched [gateway]"])
    assert not fleet.otlp.trace(dropped)


async def test_what_a_client_names_stays_out_of_spans(gateway):
    await gateway.call("hunter2", "c" * 32, query="?user=hunter2&agent=hunter2")
    assert await gateway.chat(model="hunter2") == 404
    await gateway.span(f"POST {CHAT}", **{"http.response.status_code": 404})
    assert "error.type" in (await gateway.span("tools/call")).attributes
    ours = [span.proto for span in gateway.otlp.spans if span.service == "toolrail-gateway"]
    assert b"hunter2" not in b"".join(span.SerializeToString() for span in ours)


async def test_the_console_traces_what_a_person_starts_and_no_reading(gateway):
    async with visitor(gateway.url) as person:
        await person.read("/workers")
        response = await person.post("/talk", agent="agent", input=SAVING, nonce="1")
    assert response.status == 303
    trace_id = (await gateway.span("POST /talk")).proto.trace_id.hex()
    await gateway.check_above("invoke_agent agent", trace_id, ["POST /talk", "StartRun"])
    ours = {span.proto.name for span in gateway.otlp.spans if span.service == "toolrail-gateway"}
    assert ours == {"POST /login", "POST /talk"}


async def test_one_that_is_stopped_sends_its_last_spans(fleet):
    gateway = await start(fleet, **fleet.over_http | {"OTEL_BSP_SCHEDULE_DELAY": 600_000})
    assert await gateway.chat(trace_id := uuid.uuid4().hex) == 200
    gateway.service.signal(signal.SIGTERM)
    assert await gateway.service.exit_status() == 0
    assert f"POST {CHAT} [gateway]" in fleet.otlp.tree(trace_id)


async def test_a_setting_that_opentelemetry_refuses_ends_in_one_line(fleet):
    settings = fleet.over_http | {"OTEL_BSP_SCHEDULE_DELAY": -1, "gateway_secret": SECRET}
    ended = await fleet.toolrail("gateway", "--port", free_port(), **settings)
    assert "OTEL_* variables: schedule_delay_millis" in one_line(ended)
