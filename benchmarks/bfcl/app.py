"""The app that a worker serves: the agents in the JSON file that BFCL_AGENTS names."""

import json
import os
from pathlib import Path

from benchmarks.bfcl.tools import make_tool
from toolrail import Agent

_agents = json.loads(Path(os.environ["BFCL_AGENTS"]).read_text())
_tools = {each["name"]: make_tool(each) for agent in _agents for each in agent["tools"]}
for _options in _agents:
    _options["tools"] = [_tools[each["name"]] for each in _options["tools"]]
    globals()[_options["name"]] = Agent(**_options)
