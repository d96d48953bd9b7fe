"""Whether every BFCL tool can be published, and every reference call that fits it runs unchanged.

Each distinct tool gets an agent, and one run in which a scripted model makes its reference calls.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import jsonschema_rs

from benchmarks.bfcl.answers import reference_calls
from benchmarks.bfcl.cases import SINGLE_TURN, Case, Json, load
from benchmarks.bfcl.publishing import published, without_clashes
from benchmarks.bfcl.tools import RECEIVED, make_tool
from tests.rig.fleet import Fleet
from tests.rig.model import script
from toolrail import AsyncClient
from toolrail.errors import DefinitionError, SetupError
from toolrail.views import Call

RUNS_AT_ONCE = 16


@dataclass(frozen=True)
class Subject:
    agent: str
    tool: Json
    case: str
    """The first case that has this tool."""
    calls: dict[str, str] = field(default_factory=dict)
    """The text of each distinct set of reference arguments, and the first case that has it."""


def subjects_of(cases: Iterable[Case]) -> list[Subject]:
    subjects: dict[str, Subject] = {}
    for case in cases:
        own = {}
        for tool in case.tools:
            new = Subject(f"agent-{len(subjects)}", tool, case.id)
            own[tool["name"]] = subjects.setdefault(json.dumps(tool), new)
        for name, allowed in case.answer:
            for arguments in reference_calls(allowed):
                own[name].calls.setdefault(json.dumps(arguments, ensure_ascii=False), case.id)
    return list(subjects.values())


def misfit(schema: Json, arguments: Json) -> str | None:
    """Why a call does not fit, by the bare validator and none of the coordinator's code."""
    if not jsonschema_rs.is_valid(schema, arguments):
        return "break their schema"
    if not arguments.keys() <= schema["properties"].keys():
        return "name a parameter that their tool does not declare"
    return None


def fate(call: Call, text: str) -> str:
    """What became of a call whose arguments the model wrote as `text`."""
    made = call.proto.call
    if call.error:
        return "refused" if made.HasField("refusal") else "failed"
    if made.repairs or made.raw_arguments or made.arguments != text:
        return "repaired"
    # Compared as text, because 1, 1.0 and True are equal in Python.
    sent, got = {RECEIVED: json.loads(text)}, json.loads(call.result or "null")
    return "unchanged" if json.dumps(sent) == json.dumps(got) else "altered on the way"


class Check:
    def __init__(self, fleet: Fleet, client: AsyncClient) -> None:
        self._fleet, self._client = fleet, client
        self._turns = asyncio.Semaphore(RUNS_AT_ONCE)
        self.tools: Counter[str] = Counter()
        self.calls: Counter[tuple[str, str]] = Counter()
        self.failures: list[str] = []

    def can_make(self, subject: Subject) -> bool:
        try:
            make_tool(subject.tool)
        except DefinitionError as error:
            self._fail(subject.case, subject, str(error))
            return False
        return True

    async def serve(self, subjects: list[Subject]) -> None:
        agents = [
            {"name": each.agent, "tools": [each.tool], "max_calls": len(each.calls) + 1}
            for each in subjects
        ]
        try:
            async with published(self._fleet, agents):
                await asyncio.gather(*map(self._run, subjects))
        except SetupError as error:  # one bad tool keeps its whole app out, so look for it
            if len(subjects) == 1:
                self._fail(subjects[0].case, subjects[0], str(error))
            else:
                await self.serve(subjects[::2])
                await self.serve(subjects[1::2])

    async def _run(self, subject: Subject) -> None:
        name = subject.tool["name"]
        step = [{"name": name, "arguments": text} for text in subject.calls]
        async with self._turns:
            run = await self._client.run(subject.agent, script(*[step] * bool(step), text="Done."))
        requests = self._fleet.model.requests.pop(run.session_id, [])
        if run.status != "completed":
            self._fail(subject.case, subject, f"Its run is {run.status}: {run.reason}")
            return
        if [each["function"] for each in json.loads(requests[0])["tools"]] != [subject.tool]:
            self._fail(subject.case, subject, "The model was shown a different tool.")
            return
        self.tools.update(["all", *["dotted"] * ("." in name)])
        for call, (text, case) in zip(run.calls, subject.calls.items(), strict=True):
            why = misfit(subject.tool["parameters"], json.loads(text))
            outcome = fate(call, text)
            self.calls[why or "fit their schema", outcome] += 1
            if not why and outcome != "unchanged":
                detail = call.message or " ".join(call.proto.call.repairs)
                self._fail(case, subject, f"{text} was {outcome}. {detail}")

    def _fail(self, case: str, subject: Subject, why: str) -> None:
        self.failures.append(f"{case}, {subject.tool['name']}: {why}")


async def check_contract(fleet: Fleet) -> bool:
    """Print the counts and every failure. True if there is none."""
    cases = load(*SINGLE_TURN)
    subjects = subjects_of(cases)
    await fleet.coordinator()
    check = Check(fleet, fleet.client())
    versions = without_clashes(filter(check.can_make, subjects), lambda each: [each.tool])
    for version in versions:
        await check.serve(version)

    rows = {
        f"Cases, in {len(SINGLE_TURN)} sets": len(cases),
        "Tools in those cases": sum(len(case.tools) for case in cases),
        "Distinct tools": len(subjects),
        f"Published, in {len(versions)} versions of one app, and shown intact": check.tools["all"],
        "Of those, with a dot in the name": check.tools["dotted"],
        "Calls in the answers": sum(len(case.answer) for case in cases),
        "Distinct reference calls made from them": sum(len(each.calls) for each in subjects),
        **{f"Calls that {why}: {how}": n for (why, how), n in sorted(check.calls.items())},
        "Failures": len(check.failures),
    }
    print("| BFCL's single-turn sets | Count |\n|---|--:|")
    for label, count in rows.items():
        print(f"| {label} | {count:,} |")
    print("", *sorted(check.failures), sep="\n")
    return not check.failures
