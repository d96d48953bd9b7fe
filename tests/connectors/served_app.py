"""The app of test_served.py: every kind of server, sound or not, beside tools of its own."""

import os
import sys
import time
from pathlib import Path

from toolrail import MCP, Agent, OpenAPI, tool

FOLDER = Path(os.environ["JOURNAL"]).parent
SERVER = [sys.executable, "-P", os.environ["RIG_SERVER"]]


def common(prefix):
    options = {"hang": {"timeout": 1}}
    return {"prefix": prefix, "start_timeout": 60, "options": options}


def over_http(prefix):
    headers = {"Authorization": "Bearer ${RIG_TOKEN}"}
    return MCP(url=f"${{{prefix.upper()}_URL}}", headers=headers, **common(prefix))


@tool(effect="read", retries=0, timeout=5)
async def block() -> None:
    time.sleep(1.5)


@tool(effect="read")
async def own() -> str:
    return "mine"


given = {"JOURNAL": "${JOURNAL}", "GIVEN": "yes", "SERVER_TOKEN": "${RIG_TOKEN}"}
late = 'test -e "$0/appear" && exec "$@"'
agent = Agent(
    name="agent",
    max_tools_shown=None,
    tools=[
        block,
        own,
        MCP(
            command=[*SERVER, "stdio", "modern"], env=given, trust_annotations=True, **common("new")
        ),
        MCP(command=[*SERVER, "stdio", "legacy"], env=given, **common("old")),
        over_http("new_http"),
        over_http("old_http"),
        MCP(command=["sh", "-c", late, FOLDER, *SERVER, "stdio", "modern"], exclude=["hang"]),
        FOLDER / "mcp.json",
        MCP(command=["cat"], prefix="echo", start_timeout=0.2),
        MCP(command=["sh", "-c", "cat >/dev/null"], prefix="mute", start_timeout=0.2),
        OpenAPI(FOLDER / "api.json", "${API_URL}", prefix="api"),
    ],
)
