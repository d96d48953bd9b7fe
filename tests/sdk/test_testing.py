"""`toolrail.testing`: the real loop, in the test's own process."""

import asyncio
import json
import sqlite3
import threading
from unittest.mock import Mock

import pytest
from pydantic import BaseModel, field_validator

from tests.rig import app
from tests.rig.model import call as scripted_call
from tests.rig.model import script
from toolrail import Agent, Approval, Context, File, ToolError, ToolrailError, resource, tool
from toolrail.testing import (
    AsyncLocalSession,
    Crash,
    LocalSession,
    ScriptError,
    Timeout,
    call,
    call_tool,
)

opened = []


@resource
def connection():
    opened.append("connection")
    yield sqlite3.connect(":memory:")
    opened.remove("connection")


@resource
async def pool():
    async with asyncio.TaskGroup():
        opened.append("pool")
        yield asyncio.get_running_loop()
        opened.remove("pool")


@tool(effect="read")
def add(ctx: Context, a: int, b: int = 1) -> int:
    asyncio.run(asyncio.sleep(0))
    ctx.memory["by"] = [ctx.user, dict(ctx.values), threading.current_thread().name]
    return ctx.resource(connection).execute("SELECT ? + ?", [a, b]).fetchone()[0]


@tool(effect="read")
async def is_on_its_loop(ctx: Context) -> bool:
    return ctx.resource(pool) is asyncio.get_running_loop()


def may_pay(amount: int):
    return Approval(f"Pay {amount}.") if amount > 100 else None


@tool(check=may_pay)
def pay(amount: int) -> str:
    return f"paid {amount}"


def mocked(effect, *outcomes, **options):
    mock = Mock(side_effect=outcomes)
    return mock, tool(name="mocked", effect=effect, **options)(lambda: mock())


def test_a_tool_is_called_with_validation_in_this_thread_and_its_resource_is_closed():
    made = call_tool(add, {"a": "2"}, user="c-17", context={"token": 1}, memory={"was": 0})
    assert made.value == 3
    assert made.memory == {"was": 0, "by": ["c-17", {"token": 1}, threading.current_thread().name]}
    assert (call_tool(is_on_its_loop).value, opened) == (True, [])

    for arguments in ({"a": "two"}, {"a": 1, "c": 2}, '{"a": 1, "a": 2}'):
        assert call_tool(add, arguments).error == "invalid_arguments"
    with pytest.raises(AssertionError, match="truncated"):
        _ = call_tool(add, '{"a": ').value


def test_a_given_resource_is_not_opened():
    db = Mock(**{"execute.side_effect": lambda *_: Mock(fetchone=lambda: [len(opened)])})
    assert call_tool(add, {"a": 1}, resources={connection: db}).value == 0
    with pytest.raises(ToolrailError, match="@resource"):
        call_tool(add, resources={"connection": db})


def test_a_call_that_needs_approval_runs_only_with_it():
    waiting = call_tool(pay, {"amount": 500})
    assert (waiting.result, waiting.approval) == (None, "Pay 500.")
    assert call_tool(pay, {"amount": 500}, approve=True).value == "paid 500"
    assert call_tool(pay, {"amount": 5}).approval is None


def test_files_go_in_and_come_out():
    @tool(effect="read")
    def join(parts: list[File]) -> File:
        return File(b"".join(each.data for each in parts), "text/plain")

    made = call_tool(join, {"parts": [File(each, "text/plain") for each in (b"a", b"b")]})
    assert made.contents == [File(b"ab", "text/plain")]


def test_an_exception_fails_the_test_unless_the_model_is_to_read_it():
    with pytest.raises(KeyError, match="secret"):
        call_tool(mocked("read", KeyError("secret"))[1])
    with pytest.raises(pytest.fail.Exception):
        call_tool(mocked("read", pytest.fail.Exception("no"))[1], raise_errors=False)
    assert call_tool(mocked("read", KeyError())[1], raise_errors=False).error == "tool_failed"
    assert call_tool(mocked("read", ToolError("gone", "Ask again."))[1]).error == "gone"


@pytest.mark.parametrize(
    ("effect", "outcomes", "error"),
    [
        ("read", [Crash(), ToolError("busy", "Later.", retryable=True), "fine"], None),
        ("read", [Timeout()], "timeout"),
        ("read", [object()], "invalid_output"),
        ("write", [Crash()], "outcome_unknown"),
    ],
)
def test_attempts_end_and_are_retried_by_the_real_rules(effect, outcomes, error):
    mock, made = mocked(effect, *outcomes, "once too often")
    assert (call_tool(made).error, mock.call_count) == (error, len(outcomes))


def test_a_session_has_runs_approvals_questions_and_sub_agents():
    cashier = Agent(name="cashier", tools=[pay])
    boss = Agent(name="boss", tools=[cashier, "add"], ask_user=True)
    with LocalSession(boss, tools=[add]) as session:
        asking, paying = call("ask_user", question="How much?"), call(pay, amount=500)
        run = session.run(
            "Pay.", [asking, call(cashier, task="Pay 500."), paying, "Paid.", "Done."]
        )
        with pytest.raises(ToolrailError, match="waits for `answer`"):
            session.approve(run.pending[0])
        run = session.approve((waiting := session.answer(run.pending[0], "500")).pending[0])
        assert (run.output, [each.result for each in run.calls]) == ("Done.", ["500", "Paid."])
        with pytest.raises(ToolrailError, match="does not wait"):
            session.deny(waiting.pending[0])

        session.run("Add.", [[call(add, a=1), call(add, a=2)], "Added."])
        assert [each["content"] for each in session.requests[-1]["messages"][-2:]] == ["2", "3"]
        assert session.run("Again.", [call(cashier, task="Pay."), paying]).status == "waiting"
        assert session.cancel().status == "cancelled"


def test_typed_answers_and_guards_are_the_real_ones():
    class Weeks(BaseModel):
        days: int

        @field_validator("days")
        @classmethod
        def is_whole(cls, days):
            assert days % 7 == 0, "use whole weeks"
            return days

    with LocalSession(Agent(name="typed", output=Weeks)) as session:
        assert json.loads(session.run("When?", [{"days": 3}, Weeks(days=7)]).output) == {"days": 7}
        assert "use whole weeks" in session.requests[1]["messages"][-1]["content"]
    with LocalSession(Agent(name="stuck", tools=[add])) as session:
        assert "max_repeats" in session.run("Add.", lambda _: call(add, a=1)).reason


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([call(add, a=1)], "has no more. It had just read: '2'"),
        (["Done.", "More."], "1 of `replies` left"),
        ("Done.", "must be a list"),
        ([add], "is no reply"),
    ],
)
def test_a_script_that_does_not_fit_the_run_fails_the_test(replies, cause):
    with LocalSession(Agent(name="a", tools=[add])) as one, pytest.raises(ScriptError, match=cause):
        one.run("Add.", replies)


def test_another_apps_tool_must_be_given():
    with pytest.raises(ToolrailError, match="'plot', which is another app's"):
        LocalSession(Agent(name="a", tools=["plot"]))


def test_ctrl_c_runs_the_hook():
    stopped = []

    @tool(effect="read", on_cancel=lambda job: stopped.append(job))
    def query(ctx: Context):
        ctx.checkpoint("job-1")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call_tool(query)
    assert stopped == ["job-1"]


async def test_an_async_test_keeps_its_loop_and_can_cancel():
    began = asyncio.Event()

    @tool(effect="write")
    async def hang():
        began.set()
        await asyncio.Future()

    with pytest.raises(ToolrailError, match="AsyncLocalSession"):
        call_tool(hang)
    async with AsyncLocalSession(Agent(name="a", tools=[hang, is_on_its_loop])) as session:
        running = asyncio.create_task(session.run("Go.", [call(is_on_its_loop), call(hang)]))
        await began.wait()
        await session.cancel()
        run = await running
    assert [e.result or e.error for e in run.calls] + opened == ["true", "outcome_unknown"]


async def test_the_model_is_sent_what_a_deployment_sends(fleet, client):
    steps = [
        [("echo", {"value": [1]}), ("weeks", {"span": {"days": 3}}), ("ecko", {})],
        [("append", {"key": "k", "value": 1}), ("recall", {}), ("repeat", {"times": "x"})],
    ]
    text = script(*([scripted_call(n, **each) for n, each in step] for step in steps), text="Done.")
    deployed = await client.run("agent", text)
    async with AsyncLocalSession(app.agent) as session:
        await session.run(
            text, [*([call(n, **each) for n, each in step] for step in steps), "Done."]
        )

    def essence(request):
        return request["tools"], [(each["role"], each["content"]) for each in request["messages"]]

    sent = map(json.loads, fleet.model.requests[deployed.session_id])
    assert list(map(essence, session.requests)) == list(map(essence, sent))


def test_a_bug_in_a_tool_fails_the_test_once_its_job_is_stopped():
    stopped = []

    @tool(effect="read", on_cancel=lambda job: stopped.append(job))
    def buggy(ctx: Context) -> str:
        ctx.checkpoint("job-1")
        raise KeyError("bug")

    with pytest.raises(KeyError):
        call_tool(buggy)
    assert stopped == ["job-1"]


def test_a_tool_that_exits_does_not_end_the_process():
    @tool(effect="read", retries=0)
    async def leave() -> str:
        raise SystemExit(0)

    with pytest.raises(Exception, match=r"called sys.exit\(0\)"):
        call_tool(leave)
    assert call_tool(leave, raise_errors=False).error == "crashed"
