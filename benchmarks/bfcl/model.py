"""The local model on a sample of BFCL, through a client, a coordinator and a worker.

Each case gets one run with the server's grammar and one without, back to back so that its prompt
is read once. The replies are kept, and scored when the table is printed.
"""

import json
import random
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict

from benchmarks.bfcl.cases import Case, Json, load
from benchmarks.bfcl.proxy import ARMS, CONSTRAINED, MAX_STEPS, UNSCORED, check_arms, proxy
from benchmarks.bfcl.publishing import published, without_clashes
from benchmarks.bfcl.scores import render
from tests.rig.fleet import Fleet
from toolrail import AsyncClient
from toolrail.v1.event_pb2 import ModelReplied
from toolrail_cli.stack.local_model import local_model

SETS = ("simple_python", "multiple", "parallel", "parallel_multiple")
SEED = 0
MAX_TOKENS = 320
_STALL_SECONDS = 900


def sample(count: int) -> list[Case]:
    """A larger sample begins with the smaller ones."""
    cases = load(*SETS)
    random.Random(SEED).shuffle(cases)
    return cases[:count]


async def measure_model(fleet: Fleet, count: int, file: Path) -> None:
    """Run the cases that `file` lacks, adding a line to it for each, and print the table."""
    cases = sample(count)
    records = _read(file)
    left = [case for case in cases if case.id not in records]
    if kept := len(cases) - len(left):
        print(f"{kept} cases are taken from {file}. Delete it to run them again.", file=sys.stderr)
    if left:
        file.parent.mkdir(parents=True, exist_ok=True)
        async for record in _run_cases(fleet, left):
            with file.open("a") as lines:
                lines.write(json.dumps(record) + "\n")
            records[record["case"]] = record
            kept += 1
            seconds = sum(record[arm]["seconds"] for arm in ARMS)
            print(f"{kept}/{len(cases)} {record['case']}: {seconds:.0f} s", file=sys.stderr)

    def replies(case: Case, arm: str) -> list[ModelReplied]:
        return [ParseDict(each, ModelReplied()) for each in records[case.id][arm]["replies"]]

    print(render({arm: [(case, replies(case, arm)) for case in cases] for arm in ARMS}))
    for case in cases:
        for arm in ARMS:
            if (run := records[case.id][arm])["status"] == "failed":
                print(f"The {arm} run of {case.id} failed: {run['reason']}")


async def _run_cases(fleet: Fleet, cases: list[Case]) -> AsyncIterator[Json]:
    with local_model(None, fleet.folder / "model.log") as model:
        async with proxy(model.url) as urls:
            await check_arms(urls, model.key)
            await fleet.coordinator(
                model_url=urls[CONSTRAINED],
                model_api_key=model.key,
                model_stall_seconds=_STALL_SECONDS,
                models=",".join(ARMS),
                **{f"models_{arm}_url": url for arm, url in urls.items()},
                **{f"models_{arm}_api_key": model.key for arm in ARMS},
            )
            client = fleet.client()
            for group in without_clashes(cases, lambda case: case.tools):
                async with published(fleet, [_agent(case, arm) for case in group for arm in ARMS]):
                    for case in group:
                        runs = {arm: await _run(client, case, arm) for arm in ARMS}
                        model.child.check()  # a dead server's failures are not the model's
                        yield {"case": case.id, **runs}


def _agent(case: Case, arm: str) -> Json:
    return {
        "name": f"{case.id}.{arm}",
        "tools": case.tools,
        "model": arm,
        "temperature": 0,
        "max_tokens": MAX_TOKENS,
        "max_steps": MAX_STEPS,
    }


async def _run(client: AsyncClient, case: Case, arm: str) -> Json:
    began = time.monotonic()
    run = await client.run(_agent(case, arm)["name"], case.question)
    seconds = round(time.monotonic() - began, 1)
    events = await client.events(run.session_id)
    replies = [event.model_replied for event in events if event.HasField("model_replied")]
    scored = [MessageToDict(reply) for reply in replies if reply.text != UNSCORED]
    return {"status": run.status, "reason": run.reason, "seconds": seconds, "replies": scored}


def _read(file: Path) -> dict[str, Json]:
    lines = file.read_text().splitlines() if file.exists() else []
    return {record["case"]: record for record in map(json.loads, lines)}
