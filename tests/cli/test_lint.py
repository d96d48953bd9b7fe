import asyncio
import json

from tests.rig.fleet import toolrail

NOISY = r"""
import atexit, os
from toolrail import Tool

print("loading")
os.write(1, b"still loading\n")
atexit.register(print, "leaving")
parameters = {"properties": {"\x1b[2J[bold]id": {}}}
look = Tool(name="look", description="", parameters=parameters, function=print)
"""
BROKEN = """
from toolrail import Tool
bad = Tool(name="bad", description="", parameters={"required": 3}, function=print)
"""


async def test_findings_are_inert_text_or_clean_json_and_the_status_is_1(tmp_path):
    (app := tmp_path / "shop.py").write_text(NOISY)
    ignoring = ["--ignore", "missing-description", "--ignore", "undeclared-effect"]
    text, as_json = await asyncio.gather(
        toolrail("lint", app), toolrail("lint", app, "--json", *ignoring)
    )
    status, out, _ = text
    assert status == 1 and out.startswith("tool look\n") and out.endswith("3 findings in shop.\n")
    assert r"undescribed-parameter, parameter \x1b[2J[bold]id: " in out and out.count("Fix: ") == 3

    status, out, err = as_json
    (finding,) = json.loads(out)
    assert status == 1 and "still loading" in err
    assert finding.pop("problem") and finding.pop("fix")
    subject = {"agent": None, "tool": "look", "parameter": "\x1b[2J[bold]id"}
    assert finding == {"rule": "undescribed-parameter", **subject}


async def test_the_example_app_has_no_findings():
    result = await toolrail("lint", "toolrail_examples.order_support")
    assert result == (0, "No findings in order_support.\n", "")


async def test_an_unknown_rule_or_a_broken_schema_is_an_error(tmp_path):
    (app := tmp_path / "shop.py").write_text(BROKEN)
    unknown, broken = await asyncio.gather(
        toolrail("lint", app, "--ignore", "vague"), toolrail("lint", app, "--json")
    )
    assert unknown[:2] == broken[:2] == (1, "")
    assert "No rule is named 'vague'" in unknown[2] and "vague-description" in unknown[2]
    assert "tool 'bad' are not a valid JSON Schema" in broken[2]
