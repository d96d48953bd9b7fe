"""The script of a case, and the verdict on it."""

import json
import unicodedata
from collections.abc import Container, Iterator, Mapping
from decimal import Decimal
from typing import Any

from toolrail.v1 import event_pb2 as pb
from toolrail.v1 import what_if_pb2 as api
from toolrail.v1.catalog_pb2 import (
    BUILT_IN_ASK_USER,
    BUILT_IN_SUB_AGENT,
    BUILT_IN_UNSPECIFIED,
    Tool,
)
from toolrail_coordinator.core.decoding.values import read_document, spelling, write
from toolrail_coordinator.core.references import arguments_of
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.sameness import essence
from toolrail_coordinator.core.schemas import compile_schema
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.trials.script import Script, returned
from toolrail_coordinator.core.trials.sketches import clipped, sketch

MOST_EXPECTED = 1000

# Paging through a result, finding a tool and finishing are how the model works, not what it does.
_JUDGED = (BUILT_IN_UNSPECIFIED, BUILT_IN_ASK_USER, BUILT_IN_SUB_AGENT)


class CaseError(Exception):
    """The case itself is wrong."""


class Expectation(Script):
    def __init__(self, case: api.Case, tools: Mapping[str, Tool]) -> None:
        if not case.input.strip():
            raise CaseError("The case's input is empty.")
        if len(case.expect) > MOST_EXPECTED:
            raise CaseError(f"A case may expect at most {MOST_EXPECTED:,} calls.")
        self.starts = [pb.RunStarted(input=case.input, user=case.user)]
        self._case, self._tools = case, tools
        wanted = [(each, self._wanted(each)) for each in case.expect]
        # The most demanding first, so that a looser one does not take the only call that fits it.
        self._unmet = sorted(wanted, key=lambda pair: -len(pair[1]))
        self._met: dict[Call, api.ExpectedCall | None] = {}

    def result_for(self, session: Session, call: Call) -> list[pb.Event]:
        expected = self._match(session).get(call)
        if not (expected and expected.HasField("result")):
            return []
        return [returned(call, expected.result)]

    def verdict(self, tried: Session, live: Container[Call], ending: str) -> api.TryCaseResponse:
        """`ending` is why the trial was cut short, if it was."""
        chosen = {call.made.name for call in _judged(tried)}
        return api.TryCaseResponse(
            faults=[clipped(each, 1000) for each in self._faults(tried, ending)],
            chose_right_tools=chosen == {each.name for each in self._case.expect},
            steps=[sketch(tried, reply, live) for reply in tried.run.replies],
        )

    def _faults(self, tried: Session, ending: str) -> Iterator[str]:
        unexpected = [call.made for call, expected in self._match(tried).items() if not expected]
        why = "" if unexpected else ending or tried.run.reason
        for made in unexpected:
            yield f"It called {made.name}({made.arguments}), which was not expected."
        for expected, _ in self._unmet:
            is_known = expected.name in self._tools or expected.name in tried.tools
            cause = why if is_known else "The agent has no such tool."
            yield f"It did not call {expected.name}({expected.arguments}). {cause}".rstrip()
        if ending:
            if self._case.answer and not unexpected:
                yield f"It gave no answer. {ending}"
        elif tried.run.status != pb.RUN_STATUS_COMPLETED:
            yield f"The run did not complete. {tried.run.reason}"
        elif _folded(self._case.answer) not in _folded(tried.run.output):
            yield f"The answer lacks {self._case.answer!r}: {tried.run.output}"

    def _match(self, session: Session) -> dict[Call, api.ExpectedCall | None]:
        """A refused call counts for nothing: the model may put it right."""
        for call in _judged(session):
            if call not in self._met and not call.made.HasField("refusal"):
                self._met[call] = self._take(session, call)
        return self._met

    def _take(self, session: Session, call: Call) -> api.ExpectedCall | None:
        given = _spelled(call.tool, arguments_of(session, call))
        for at, (expected, wanted) in enumerate(self._unmet):
            if expected.name == call.made.name and wanted.items() <= given.items():
                return self._unmet.pop(at)[0]
        return None

    def _wanted(self, expected: api.ExpectedCall) -> dict[str, str]:
        arguments = expected.arguments or "{}"
        try:
            written: Any = read_document(arguments)
        except ValueError:
            written = None
        if not isinstance(written, dict):
            raise CaseError(f"The arguments expected of {expected.name!r} are not a JSON object.")
        tool = self._tools.get(expected.name) or Tool(parameters="{}")
        converted = compile_schema(tool.parameters).fit(written).value  # as a model's would be
        spelled = _spelled(tool, write(converted))
        return {name: spelled[name] for name in written}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def _judged(session: Session) -> list[Call]:
    return [call for call in session.run.calls if call.tool.built_in in _JUDGED]


def _spelled(tool: Tool, arguments: str) -> dict[str, str]:
    read = json.loads(essence(tool, arguments), parse_float=Decimal)
    return {name: spelling(value) for name, value in read.items()}
