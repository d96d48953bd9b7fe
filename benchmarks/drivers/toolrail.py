"""Toolrail as a user runs it: `toolrail dev` on the harness's servers, called through the SDK.

The variant `traced` exports every span, and its metrics, over OTLP.
"""

import json
import os
import secrets
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

from benchmarks import journal
from benchmarks.bystanders import ROOT, Bystanders, free_port, wait_for
from benchmarks.spec import Spec
from benchmarks.systems import Config, Converse
from toolrail import AsyncClient
from toolrail_cli.stack.children import child
from toolrail_cli.stack.programs import cache_dir
from toolrail_cli.stack.redis import redis
from toolrail_cli.stack.sockets import socket_folder

AGENT_BY_TOOL = {"work": "bench", "write": "bench_write"}


async def converse(client: AsyncClient, spec: Spec) -> str:
    run = await client.run(AGENT_BY_TOOL[spec.tool], spec.prompt())
    if run.status != "completed":
        raise ValueError(f"the run did not complete: {run!r:.600}")
    return str(run.output)


@asynccontextmanager
async def connect(config: Config) -> AsyncIterator[Converse]:
    port, key, around = free_port(), secrets.token_hex(32), config.bystanders
    argv = [str(Path(sys.executable).with_name("toolrail")), "dev", "benchmarks/app.py"]
    argv += ["--model-url", config.model_url, "--port", str(port)]
    argv += ["--data-dir", str(config.directory / "toolrail")]
    # The caller's own settings are left out, so that the defaults are what is measured.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TOOLRAIL_", "OTEL_"))}
    with ExitStack() as stack:
        sockets = stack.enter_context(socket_folder())
        stack.enter_context(redis(sockets, config.directory / "redis.log"))
        env |= {
            "PYTHONPATH": str(ROOT),
            "TOOLRAIL_API_KEY": key,
            "TOOLRAIL_CACHE_DIR": str(cache_dir()),
            "TOOLRAIL_DATABASE_URL": config.store_url,
            "TOOLRAIL_REDIS_URL": f"unix://{quote(str(around.hop(sockets / 'redis.sock')))}",
        }
        if config.variant == "traced":
            env["OTEL_EXPORTER_OTLP_ENDPOINT"] = stack.enter_context(_collector(around))
        dev = child("toolrail dev", argv, log=None, env=env, cwd=ROOT, stop_seconds=40)
        wait_for(stack.enter_context(dev), port)
        async with AsyncClient(f"127.0.0.1:{around.hop(port)}", api_key=key) as client:
            yield partial(converse, client)


@contextmanager
def _collector(bystanders: Bystanders) -> Iterator[str]:
    """An exporter that falls behind drops spans, which would make tracing look cheap."""
    yield (url := bystanders.collector())
    with urlopen(f"{url}/executed") as reply:
        spans, calls = json.load(reply), journal.counts().total()
    if spans != calls:
        raise ValueError(f"{calls} tools ran, and the spans of {spans} were exported")
