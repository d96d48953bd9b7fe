"""Takes the place of the module `sglang.launch_server`. Its --model-path is its journal's folder.

A request's body is its script: `chunks`, the `pause` between them, and the files in that folder to
wait for, `before` the response and `until` its end. Or it is a `status` to refuse with.
"""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import uvloop
from aiohttp import web

MODELS = b'{"object":"list","data":[{"id":"scripted","owned_by":"sglang","max_model_len":8192}]}'
DONE = b"data: [DONE]\n\n"
_CHUNK = (
    b'data: {"id":"075027aeb2af4623b6de901a9d37a534","object":"chat.completion.chunk",'
    b'"created":1798871997,"model":"m","choices":[{"index":0,"delta":{"reasoning_content":null,'
    b'"content":" %d"},"logprobs":null,"finish_reason":null,"matched_stop":null}]}\n\n'
)


def stream(chunks):
    return b"".join(_CHUNK % number for number in range(chunks)) + DONE


def scripted_settings(folder):
    """The settings that make this the engine."""
    (package := folder / "sglang").mkdir(exist_ok=True)
    (package / "__init__.py").touch()
    shutil.copy(__file__, package / "launch_server.py")
    python, words = folder / "python", ["env", f"PYTHONPATH={folder}", sys.executable, "-P"]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    python.chmod(0o755)
    return {"model": str(folder), "engine_python": str(python), "gpus": 0}


def journal(folder, **wanted):
    path = folder / "engines"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]


def _argument(flag):
    return sys.argv[sys.argv.index(flag) + 1]


def _note(what, **more):
    with Path(_argument("--model-path"), "engines").open("a") as file:
        file.write(json.dumps({"what": what, "pid": os.getpid(), **more}) + "\n")


async def _gate(name):
    while name and not Path(_argument("--model-path"), name).exists():
        await asyncio.sleep(0.02)


async def _complete(request):
    script = json.loads(await request.read())
    label = script.get("label")
    if label:
        _note("request", label=label, headers=dict(request.headers), body=await request.text())
    if "status" in script:
        return web.json_response({"message": "scripted refusal"}, status=script["status"])
    try:
        await _gate(script.get("before"))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        start = time.monotonic()
        for number in range(script.get("chunks", 1)):
            await asyncio.sleep(start + number * script.get("pause", 0) - time.monotonic())
            await response.write(_CHUNK % number)
        await _gate(script.get("until"))
        await response.write_eof(DONE)
    except asyncio.CancelledError:
        _note("abort", label=label)
        raise
    return response


async def _models(request):
    return web.Response(body=MODELS, content_type="application/json")


if __name__ == "__main__":
    if "--fail" in sys.argv:
        sys.exit("ValueError: no such model")
    scheduler = subprocess.Popen(["sleep", "900"])
    _note("start", scheduler=scheduler.pid, argv=sys.argv[1:], environment=sorted(os.environ))
    if "--hang" in sys.argv:
        time.sleep(900)
    app = web.Application(client_max_size=2**26)
    for path in ("/v1/models", "/ready", "/health", "/flush_cache"):
        app.router.add_get(path, _models)
    app.router.add_post("/v1/chat/completions", _complete)
    web.run_app(
        app,
        host=_argument("--host"),
        port=int(_argument("--port")),
        access_log=None,
        handler_cancellation=True,
        loop=uvloop.new_event_loop(),
    )
