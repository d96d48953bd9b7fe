"""Checks the model client against an idle SGLang, and measures it.

Start SGLang with --api-key, --tool-call-parser, --enable-cache-report and
--enable-priority-scheduling, and put its key in TOOLRAIL_MODEL_API_KEY.
"""

import argparse
import asyncio
import json
import os
import sys

import uvloop

from benchmarks.engine import figures
from benchmarks.engine.chat import Engine, open_client
from benchmarks.engine.checks import CHECKS
from toolrail.errors import SetupError
from toolrail_coordinator.core.replies import ModelError
from toolrail_coordinator.settings import ModelSettings

CHECK_SECONDS = 300


async def count_failures(engine: Engine) -> int:
    failures = 0
    for check in CHECKS:
        name = check.__name__.replace("_", " ")
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                print(f"ok      {name}: {await check(engine)}", flush=True)
        except (AssertionError, ModelError, TimeoutError) as error:
            failures += 1
            print(f"FAILED  {name}: {str(error) or 'it took too long'}", flush=True)
    return failures


async def run(arguments: argparse.Namespace) -> int:
    settings = ModelSettings(arguments.url, api_key=os.getenv("TOOLRAIL_MODEL_API_KEY"))
    async with open_client(settings) as client:
        await client.connect()
        if not (client.can_constrain and client.context):
            raise SetupError("That server does not describe itself as SGLang does. Check --url.")
        engine = Engine(settings, client, arguments.tool_fields)
        failures = await count_failures(engine)
        if not arguments.checks_only:
            await figures.first_token(engine)
            await figures.throughput(engine)
    return 1 if failures else 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__)
    parser.add_argument("--url", required=True, help="SGLang's own address, ending in /v1")
    parser.add_argument(
        "--tool-fields",
        type=json.loads,
        default={},
        metavar="JSON",
        help="more fields for requests that have a tool, such as a logit_bias for random weights",
    )
    parser.add_argument("--checks-only", action="store_true", help="measure nothing")
    try:
        sys.exit(uvloop.run(run(parser.parse_args())))
    except (SetupError, ModelError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
