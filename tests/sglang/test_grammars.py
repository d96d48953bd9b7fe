"""The schemas that we constrain with, against the engine's own grammar library."""

import json
import subprocess
from typing import Annotated

from pydantic import BaseModel, Field

from tests.rig.models import SGLANG
from toolrail import tool
from toolrail_coordinator.core.pinning import show_tools

ACCEPTS = """
import json, sys, xgrammar
from xgrammar.testing import _is_grammar_accept_string as accepts
grammar = xgrammar.Grammar.from_json_schema(sys.argv[1])
print(json.dumps([accepts(grammar, text) for text in sys.argv[2:]]))
"""


class Row(BaseModel):
    id: int


@tool(effect="read", by_reference=["code", "rows"])
def report(code: Annotated[str, Field(max_length=3)], rows: list[Row]) -> None: ...


def test_a_grammar_allows_a_value_or_a_reference_and_nothing_else():
    reference = {"value_from": "r12/items"}
    calls = [
        {"code": "A17", "rows": [{"id": 1}]},
        {"code": reference, "rows": reference},
        {"code": {"from": "r1"}, "rows": []},
        {"code": "A17", "rows": "r1"},
    ]
    schema = show_tools([report.spec]).grammar_schemas["report"]
    command = [SGLANG["engine_python"], "-c", ACCEPTS, schema, *map(json.dumps, calls)]
    printed = subprocess.check_output(command, timeout=240)
    assert json.loads(printed.splitlines()[-1]) == [True, True, False, False]
