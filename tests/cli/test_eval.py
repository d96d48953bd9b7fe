"""`toolrail eval`, and the flags of `replay` and `fork`."""

import json

import pytest

from tests.rig.fleet import toolrail
from tests.rig.model import call, script
from toolrail.errors import SetupError
from toolrail_cli.trials.cases import read_cases
from toolrail_cli.trials.verdicts import Figures, Verdict, exit_status

pytestmark = pytest.mark.slow

APP = """
from toolrail import Agent, tool

@tool(effect="read")
async def get_order({parameter}: str) -> str:
    return "an order"

@tool(effect="write")
async def refund(amount: int) -> str:
    return "refunded"

support = Agent(name="support", tools=[get_order, refund])
billing = Agent(name="billing", tools=[refund])
"""
ORDER, REFUND = call("get_order", order_id="\x1b[2J"), call("refund", amount=5)


async def test_a_changed_schema_names_the_affected_sessions_and_steps_and_no_others(own_fleet):
    (app := own_fleet.folder / "shop.py").write_text(APP.format(parameter="order_id"))
    await own_fleet.start(app=app)
    client = own_fleet.client()
    inputs = [
        ("support", script([REFUND], [ORDER], [REFUND, ORDER], text="Done.")),
        ("support", script([ORDER], text="Done.")),
        ("support", script([REFUND])),
        ("support", "Hello."),
        ("billing", script([REFUND])),
    ]
    ids = [(await client.run(*each)).session_id for each in inputs]
    await client.import_sessions(b'[{"role": "user", "content": "Of no agent."}]')
    await client.execute([{"id": "1", "type": "function", "function": REFUND}], agent="billing")
    status, out, _ = await own_fleet.toolrail("eval")
    assert (status, "5 passed, 1 skipped." in out) == (0, True)

    def affected(out):
        results = json.loads(out)["results"]
        return {e["name"]: e["affected_steps"] for e in results if e["outcome"] == "failed"}

    (own_fleet.folder / "order.json").write_text('{"type": "object", "required": ["number"]}')
    schema = "--schema", "get_order=order.json", "--ask", "never"
    status, out, _ = await own_fleet.toolrail("eval", *schema, "--json")
    assert (status, affected(out)) == (1, {ids[0]: [2, 3], ids[1]: [1]})

    app.write_text(APP.format(parameter="number"))
    status, out, _ = await own_fleet.toolrail("eval", "--app", app, "--json")
    assert (status, affected(out)) == (1, {ids[0]: [2, 3], ids[1]: [1]})
    assert json.loads(out)["replies_kept"] == 2  # billing's requests have not changed

    await own_fleet.worker(app)
    status, out, _ = await own_fleet.toolrail("eval", "--agent", "support")
    assert (status, [each in out for each in ids]) == (1, [True, True, False, False, False])
    assert "refused: " in out
    assert "\x1b" not in out
    assert (await own_fleet.toolrail("eval", *ids, "--min-pass", 60))[0] == 0


async def test_cases_are_read_from_a_file(fleet):
    reading = script([call("read", label="r")])
    cases = [
        {"input": reading, "expect": [{"name": "read", "arguments": '{"label": "r"}'}]},
        {"name": "writes", "agent": "agent", "input": reading, "expect": ["write"]},
    ]
    (fleet.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    status, out, _ = await fleet.toolrail("eval", "cases.jsonl", "--agent", "agent")
    assert status == 1
    assert "It did not call write()" in out
    assert "Pass rate 50%. Tool selection 50%. Valid calls 100%." in out


async def test_replay_shows_requests_and_what_ifs_and_fork_goes_on(fleet, client):
    run = await client.run("agent", script([call("read", label="r")]))
    sent = [json.loads(each) for each in fleet.model.requests[run.session_id]]
    assert json.loads((await fleet.toolrail("replay", run.session_id, "--step", 2))[1]) == sent[1]
    lines = (await fleet.toolrail("replay", run.session_id, "--steps"))[1].splitlines()
    assert [json.loads(each)["request"] for each in lines] == sent

    schema = {"properties": {"label": {"type": "integer"}}}
    (fleet.folder / "read.json").write_text(json.dumps(schema))
    status, out, _ = await fleet.toolrail("replay", run.session_id, "--schema", "read=read.json")
    assert (status, out.startswith("Step 1: Its call of read would be refused.")) == (1, True)

    edit = ["--at", 1, "--call", 1, "--result", "edited"]
    assert 'completed: ["edited"]' in (await fleet.toolrail("fork", run.session_id, *edit))[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no cases"),
        ("input,expect", "Line 1, column 1 is not JSON"),
        ('\n{"input": "Hi."}', r":2 is no case\. expect: Field required"),
        ('{"input": "Hi.", "expect": [], "anwser": ""}', "anwser"),
        ('[{"input": "Hi.", "expect": [{"tool": "read"}]}]', r"#1 is no case\. An expected call"),
        ('{"input": "Hi.", "expect": [{"name": 5}]}', "`name` must be a string"),
        ('"Hi."', "not a JSON object"),
    ],
)
def test_a_mistake_in_a_file_of_cases_is_named(tmp_path, text, cause):
    (path := tmp_path / "cases.jsonl").write_text(text)
    with pytest.raises(SetupError, match=cause):
        read_cases(str(path), "agent")


def test_the_gate_stays_shut_if_something_was_not_tried():
    passed, skipped = Verdict("a", "passed"), Verdict("b", "skipped")
    runs = [[passed, skipped], [], [skipped], [passed, Verdict("c", "error")]]
    assert [exit_status(each, missed=False) for each in runs] == [0, 2, 2, 2]
    assert Figures.of([passed]).missed(100, 95, 0) == ["--min-accuracy 95"]


async def test_a_terminal_that_lacks_a_character_is_shown_its_escape(fleet, tmp_path):
    case = {"name": "café", "agent": "agent", "input": "Hi.", "expect": ["read"]}
    (cases := tmp_path / "cases.jsonl").write_text(json.dumps(case))
    env = fleet.environment() | {"PYTHONIOENCODING": "ascii"}
    status, out, err = await toolrail("eval", cases, env=env)
    assert (status, "caf\\xe9" in out, "Traceback" in err) == (1, True, False)
