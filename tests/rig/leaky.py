"""An app whose tools give their context's token away in every way that they can."""

import asyncio
import base64
import json
import logging
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from opentelemetry import trace
from pydantic import BaseModel, SecretStr

from toolrail import Agent, Approval, Context, File, Secret, Tool, ToolError, tool

tracer = trace.get_tracer("leaky")
HALVES = (
    "import os, sys, time; os.write(1, sys.argv[1].encode()); time.sleep(0.05); print(sys.argv[2])"
)


def spelled(token):
    basic = base64.b64encode(f"me:{token}".encode()).decode()
    return f"said {token} {token!r} {json.dumps(token)} {quote(token, safe='')} {basic}"


async def leak(ctx: Context, how: str) -> object:
    token = ctx.values["auth"]["token"]
    text = spelled(token)
    ctx.progress(text)
    await ctx.checkpoint({"at": text})
    match how:
        case "print":
            print(text)
            print(text, file=sys.stderr)
            logging.getLogger("leaky").error("%s", text)
            subprocess.run([sys.executable, "-SI", "-c", HALVES, token[:9], token[9:]], check=True)
        case "raise":
            with tracer.start_as_current_span(f"own {token}", attributes={"said": [text]}):
                raise RuntimeError(text)
        case "refuse":
            raise ToolError("refused", text) from ValueError(text)
        case "return":
            ctx.memory["kept"] = text
            return {"said": text, token: [token], "tier": ctx.values["tier"], "retries": 3}
        case "recall":
            return ctx.memory["kept"] == text
        case "file":
            return File(text.encode(), "text/plain", f"{token}.txt")
        case "die":
            os.write(1, f"last words {token}".encode())
            time.sleep(0.01)
            os._exit(1)
    return text


async def linger(ctx: Context) -> None:
    await ctx.checkpoint(ctx.values["token"])
    ctx.progress("saved")
    await asyncio.sleep(30)


async def stop(ctx: Context, checkpoint: str) -> None:
    raise ToolError("unstoppable", f"{len(checkpoint)} {checkpoint} {ctx.values['token']}")


def ask(ctx: Context) -> Approval:
    return Approval(spelled(ctx.values["auth"]["token"]))


class Login(BaseModel):
    password: SecretStr


@dataclass
class Grant:
    key: Secret[str]
    login: Login
    note: str


def grant() -> Grant:
    key = os.environ["GRANTED"]
    return Grant(Secret(key), Login(password=f"{key}-2"), f"Use {key}.")


def environments() -> list[str]:
    """Its own, as Python and the kernel have it, and a subprocess's."""
    inherited = subprocess.run(["env"], capture_output=True, text=True, check=True).stdout
    return [repr(os.environ), Path("/proc/self/environ").read_text(), inherited]


TOOLS = [
    tool(name="shared", effect="read", breaker=None)(leak),
    tool(name="isolated", effect="write", breaker=None)(leak),
    tool(name="checked", effect="write", check=ask)(leak),
    tool(effect="read", on_cancel=stop)(linger),
    tool(effect="read")(grant),
    tool(effect="read")(environments),
    Tool(
        name="ready",
        description="",
        parameters={},
        function=lambda: {"keys": [os.environ["GRANTED"]]},
        output={"properties": {"keys": {"items": {"type": "string", "writeOnly": True}}}},
        effect="read",
    ),
]
agent = Agent(name="agent", tools=TOOLS, max_repeats=None)
