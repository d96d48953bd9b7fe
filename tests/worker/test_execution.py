import json
import math
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel

from toolrail import Context, File, tool
from toolrail.errors import DefinitionError
from toolrail.hosts import LocalHost
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.runner_pb2 import Job
from toolrail.v1.transport_pb2 import Attempt
from toolrail_worker.runner.app import App
from toolrail_worker.runner.execution import Execution
from toolrail_worker.runner.outputs import Output

CHART = File(b"\x89PNG\0", "image/png", "chart.png")
SEEN = {"file": CHART.id, "name": "chart.png", "media_type": "image/png", "bytes": 5}


def execute(made, host, arguments="{}", **fields):
    """One attempt, with no worker around it."""
    outputs = {made.name: Output(made.spec.output)} if made.spec.output else {}
    job = Job(tool=made.name, attempt=Attempt(call=1, arguments=arguments, **fields))
    execution = Execution(job, App({made.name: made}, outputs, None), {}, host)
    try:
        return execution.returned(execution.call()).outcome
    except Exception as error:
        return execution.raised(error).outcome


def test_progress_is_made_to_fit_and_never_fails_a_call():
    context = Context("f", Attempt(), 0, {}, host := LocalHost())
    for message, fraction in [("x" * 9999, 1.01), ("\ud800", -1), (7, math.nan)]:
        context.progress(message, fraction)
    assert host.reported == [
        pb.CallProgress(message="x" * 500, fraction=1),
        pb.CallProgress(message="\\ud800", fraction=0),
        pb.CallProgress(message="7"),
    ]


async def test_a_checkpoint_is_json_within_a_limit_and_none_clears_it():
    context = Context("f", Attempt(checkpoint='{"job":7}'), 0, {}, host := LocalHost())
    assert context.last_checkpoint == {"job": 7}
    await context.checkpoint((0, 10**30))
    assert context.last_checkpoint == [0, 10**30]
    for bad, cause in [("é" * 2**15, "64 KiB"), (object(), "serialize"), (CHART, "its `id`")]:
        with pytest.raises(ValueError, match=cause):
            context.checkpoint(bad)
    context.checkpoint(None)
    assert (context.last_checkpoint, host.checkpoints) == (None, [f"[0,{10**30}]", ""])
    with pytest.raises(DefinitionError, match="Only tools can"):
        Context("f", Attempt(is_hook=True), 0, {}).checkpoint(1)


def test_a_hook_gets_the_checkpoint_wherever_it_puts_the_context():
    got = []

    def hinted(job, /, *, context: Context):
        got.append((job, context.session_id))

    for hook in (got.append, lambda ctx, job: got.append((job, ctx.session_id)), hinted):
        made = tool(name="f", on_cancel=hook)(lambda: None)
        outcome = execute(made, LocalHost(), is_hook=True, checkpoint="7", session_id="s")
        assert outcome.ending == pb.ENDING_RETURNED
    assert got == [7, (7, "s"), (7, "s")]


@pytest.mark.parametrize("hook", ["stop", lambda: None, lambda ctx: None, lambda a, b: None])
def test_a_hook_that_could_not_be_called_is_refused_at_once(hook):
    with pytest.raises(DefinitionError, match="`on_cancel` of tool 'f'"):
        tool(name="f", on_cancel=hook)(lambda: None)


def test_having_a_hook_is_part_of_the_contract_but_its_timeout_is_not():
    plain, hooked, patient = (
        tool(name="f", **options)(lambda: None).spec.contract
        for options in ({}, {"on_cancel": abs}, {"on_cancel": abs, "on_cancel_timeout": 99})
    )
    assert plain != hooked == patient


class Typed(BaseModel):
    chart: File | None


class Untyped(BaseModel):
    chart: Any


@dataclass
class Plain:
    chart: File


@pytest.mark.parametrize("holder", [dict, Typed, Untyped, Plain])
def test_a_file_anywhere_in_a_result_becomes_a_reference(holder):
    def f():
        return [holder(chart=CHART), holder(chart=CHART)]

    f.__annotations__["return"] = list[holder]
    outcome = execute(tool(f), host := LocalHost())
    assert json.loads(outcome.result) == [{"chart": SEEN}] * 2
    assert (list(outcome.files), host.contents) == ([CHART.info], {CHART.info.sha256: CHART.data})


def test_a_file_anywhere_in_the_arguments_arrives_whole():
    @tool
    def f(typed: Typed, more: list[File]) -> bool:
        return [typed.chart, *more] == [CHART, CHART]

    arguments = json.dumps({"typed": {"chart": CHART.id}, "more": [CHART.id]})
    host = LocalHost({CHART.info.sha256: CHART.data})
    assert execute(f, host, arguments, files=[CHART.info]).result == "true"
    assert execute(f, host, arguments).error == "invalid_arguments"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("text", "text/plain"), "Give it bytes"),
        ((bytes(2**25 + 1), "image/png"), "32 MiB"),
        ((b"", "png"), "not a media type"),
        ((b"", "text/html\r\nSet-Cookie: a"), "not a media type"),
        ((b"", "image/png", "a\nb"), "no control characters"),
    ],
    ids=["text", "large", "no subtype", "header", "name"],
)
def test_a_bad_file_fails_where_it_is_made(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        File(*arguments)


def test_too_many_files_are_an_invalid_output_and_none_is_kept():
    made = tool(name="f")(lambda: [File(b"%d" % n, "text/plain") for n in range(101)])
    outcome = execute(made, host := LocalHost())
    assert (outcome.cause, host.contents) == ("it holds more than 100 files", {})
