"""Reading what happened out of runs, logs and the tools' journal."""

import json

import pytest

from tests.rig.fleet import until
from tests.rig.model import script
from toolrail import RequestError


def results(run):
    """What the model says that it read, in order. The scripted answer lists it."""
    assert run.status == "completed", run
    return json.loads(run.output)


def requests(fleet, run):
    return [json.loads(body) for body in fleet.model.requests[run.session_id]]


def shown(request):
    return [each["function"]["name"] for each in request.get("tools", ())]


def errors(run):
    assert run.status == "completed", run
    return [call.error for call in run.calls]


def kinds(events):
    return [event.WhichOneof("kind") for event in events]


async def run_step(client, *calls, agent="agent", **options):
    return await client.run(agent, script(list(calls)), **options)


async def start_step(fleet, client, *calls, started=None, agent="agent", **options):
    """Start a run, and return once this many of its calls are running: by default, all."""
    run = await client.start(agent, script(list(calls)), **options)
    wanted = len(calls) if started is None else started
    await until(lambda: len(fleet.journal(session=run.session_id, what="start")) >= wanted)
    return run


def spans(fleet, *runs):
    """(start, end) of each label that the tools finished in these runs."""
    sessions = {run.session_id for run in runs}
    entries = [each for each in fleet.journal() if each["session"] in sessions]
    starts = {each["label"]: each["at"] for each in entries if each["what"] == "start"}
    return {e["label"]: (starts[e["label"]], e["at"]) for e in entries if e["what"] == "end"}


def most_at_once(spans):
    return max(sum(start <= at < end for start, end in spans) for at, _ in spans)


async def refusal(request):
    with pytest.raises(RequestError) as caught:
        await request
    return caught.value
