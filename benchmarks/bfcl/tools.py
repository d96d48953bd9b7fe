"""BFCL's tools have no code. Here each is a read that returns the arguments that it got."""

from typing import Any

from benchmarks.bfcl.cases import Json
from toolrail import Tool

RECEIVED = "received"


async def _echo(**arguments: Any) -> Json:
    return {RECEIVED: arguments}


def make_tool(definition: Json) -> Tool[..., Json]:
    return Tool(**definition, function=_echo, effect="read")
