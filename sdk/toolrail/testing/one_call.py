"""One call of one tool, made as a model would make it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from toolrail.agents import Agent
from toolrail.errors import DefinitionError
from toolrail.files import File
from toolrail.payloads import to_json
from toolrail.testing.model import Request, Scripted, ScriptedCall, with_references
from toolrail.testing.sessions import LocalSession, Setting
from toolrail.tools import Tool
from toolrail.v1.event_pb2 import CallProgress
from toolrail.v1.transport_pb2 import Attempt
from toolrail.views import Call

_GIVE_FILES = "toolrail.give_files"


@dataclass(frozen=True, repr=False)
class LocalCall(Call):
    """A call, with what it left behind."""

    memory: dict[str, Any]
    progress: list[CallProgress]
    contents: list[File]
    """The files in its result, with their bytes."""

    @property
    def value(self) -> Any:
        """The result read back from JSON, or the text that the tool returned."""
        if self.result is None:
            raise AssertionError(
                f"The call has no result. {self.error or 'It waits'}: {self.message}"
            )
        return json.loads(self.result) if self.proto.attempts[-1].is_json else self.result

    @property
    def approval(self) -> str | None:
        """What a person would be asked, if anything."""
        return self.proto.approval_request.reason or None


def call_tool(
    tool: Tool[..., Any],
    arguments: Mapping[str, Any] | str | None = None,
    *,
    approve: bool | Callable[[str], bool] = False,
    **setting: Unpack[Setting],
) -> LocalCall:
    """Validate the arguments, run the tool's check, and then the tool, with its retries.

    Args:
        tool: The tool.
        arguments: Values, which may be `File`s, or the text that a model might write.
        approve: Whether a call that needs approval gets it. If not, it is returned unrun.
    """
    files: list[File] = []
    if not isinstance(arguments, str):
        arguments = to_json(with_references(dict(arguments or {}), files))
    return OneCall(tool, files, **setting).make(arguments, approve)


class OneCall(LocalSession):
    """A session whose model makes one call, after another that brings in the files for it."""

    def __init__(self, tool: Tool[..., Any], files: Sequence[File], **setting: Unpack[Setting]):
        if not isinstance(tool, Tool):
            raise DefinitionError(f"{tool!r} is not a tool. Decorate it with @tool.")
        giver = Tool(name=_GIVE_FILES, description="", parameters={}, function=lambda: files)
        self._tool, self._has_files = tool, bool(files)
        agent = Agent(name="test", tools=[tool, giver] if files else [tool], max_seconds=None)
        super().__init__(agent, **setting)

    def watch(
        self, on_progress: Callable[[CallProgress], None], prepare: Callable[[Attempt], None]
    ) -> None:
        """`prepare` may change each attempt before it runs."""
        self._worker.on_progress, self._worker.prepare = on_progress, prepare

    def make(self, arguments: str, approve: bool | Callable[[str], bool]) -> LocalCall:
        steps = [ScriptedCall(_GIVE_FILES, "{}")] * self._has_files
        steps.append(ScriptedCall(self._tool.name, arguments))

        def reply(_: Request) -> Scripted:
            return steps.pop(0) if steps else "Done."

        with self:
            run = self.run("Call the tool.", reply)
            for call in run.pending:
                if approve(call.message or "") if callable(approve) else approve:
                    run = self.approve(call)
            made = run.calls[-1]
            contents = [self.download(each.id) for each in made.files]
            return LocalCall(made.proto, self.memory, self.progress, contents)
