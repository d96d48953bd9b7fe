"""When a tried call asks for the same as a recorded one, though its tool may have changed since."""

import json
from dataclasses import dataclass
from decimal import Decimal

from toolrail.v1.catalog_pb2 import BUILT_IN_ASK_USER, BUILT_IN_FINISH, EFFECT_READ, Tool
from toolrail_coordinator.core.decoding.values import write
from toolrail_coordinator.core.references import arguments_of
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.sameness import essence
from toolrail_coordinator.core.schemas import compile_schema
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.toolbox import Toolbox
from toolrail_coordinator.core.typed_answer import read_answer


@dataclass(frozen=True, slots=True, order=True)
class Meaning:
    name: str
    arguments: str
    is_refused: bool = False


class Likeness:
    def __init__(self, toolbox: Toolbox, *, ignores_wording: bool) -> None:
        """`toolbox` is that of the agent on trial."""
        self.tools, self._output = toolbox.tools, toolbox.agent.output
        self._ignores_wording = ignores_wording

    def meaning(self, session: Session, call: Call) -> Meaning:
        made, tool = call.made, self._today(call)
        if made.HasField("refusal"):
            return Meaning(made.name, made.raw_arguments or made.arguments, is_refused=True)
        if self._is_only_wording(tool):
            return Meaning(made.name, "")
        arguments = arguments_of(session, call, hashed=True)
        if call.tool.parameters not in ("", tool.parameters):
            arguments = _with_old_defaults(call.tool, tool, arguments)
        return Meaning(made.name, essence(tool, arguments))

    def words(self, text: str) -> str:
        """What counts of an answer. A typed one is data, so all of it does but its layout."""
        if self._output:
            answer, fault = read_answer(text, self._output)
            if not fault:
                return essence(Tool(parameters=self._output), answer)
        return "" if self._ignores_wording else text.strip()

    def is_read(self, call: Call) -> bool:
        return self._today(call).effect == EFFECT_READ

    def _today(self, call: Call) -> Tool:
        return self.tools.get(call.made.name) or call.tool

    def _is_only_wording(self, tool: Tool) -> bool:
        is_prose = tool.built_in == BUILT_IN_FINISH and not self._output
        return self._ignores_wording and (is_prose or tool.built_in == BUILT_IN_ASK_USER)


def _with_old_defaults(old: Tool, new: Tool, arguments: str) -> str:
    """What the tool got then, less the defaults of parameters that it has since lost."""
    kept = {*json.loads(arguments), *compile_schema(new.parameters).names}
    filled = json.loads(essence(old, arguments), parse_float=Decimal)
    return write({name: value for name, value in filled.items() if name in kept})
