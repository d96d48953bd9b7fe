"""The spans that the MCP library makes in a worker."""

from pathlib import Path

from tests.rig.fleet import open_fleet, until
from tests.rig.model import call
from tests.rig.observing import run_step
from tests.rig.otlp import otlp_receiver

SERVER = Path(__file__).parents[1] / "rig" / "mcp_server.py"
APP = f"""
import sys
from toolrail import MCP, Agent

command = [sys.executable, "-P", {str(SERVER)!r}, "stdio", "modern"]
agent = Agent(name="agent", tools=[MCP(command=command, prefix="bank", start_timeout=60)])
"""
CARD = "card-4111222233334444"


async def test_arguments_and_the_errors_that_quote_them_stay_out_of_the_spans(tmp_path):
    (app := tmp_path / "bank.py").write_text(APP)
    async with otlp_receiver() as otlp, open_fleet(tmp_path) as fleet:
        exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": otlp.http_url, "OTEL_BSP_SCHEDULE_DELAY": 20}
        await fleet.start(app=app, **exporting)
        reading = call("bank.read_resource", uri=f"notes://{CARD}")
        run = await run_step(fleet.client(), reading, call("bank.get_prompt", name=CARD))
        assert CARD in run.calls[0].message

        def sent(method):
            return [span for span in otlp.spans if span.proto.name == f"MCP send {method}"]

        await until(lambda: sent("prompts/get"))
        (span,) = await until(lambda: sent("resources/read"))
        assert span.proto.status.code == span.proto.status.STATUS_CODE_ERROR
        assert not any(CARD.encode() in each.proto.SerializeToString() for each in otlp.spans)
