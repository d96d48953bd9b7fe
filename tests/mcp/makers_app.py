"""The MCP project's own servers, less their tools that reach the network."""

import os
from pathlib import Path

from toolrail import MCP, Agent

FOLDER = Path(os.environ["JOURNAL"]).parent

agent = Agent(
    name="agent",
    max_tools_shown=None,
    tools=[
        MCP(
            command=["mcp-server-everything", "stdio"],
            env={"GIVEN": "yes"},
            prefix="everything",
            exclude=["gzip-file-as-resource"],
            start_timeout=60,
        ),
        MCP.from_file(FOLDER / "mcp.json", trust_annotations=True, start_timeout=60),
    ],
)
