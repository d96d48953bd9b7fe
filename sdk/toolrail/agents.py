"""Agents: instructions for the model, and the tools that it may call."""

import math
import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolrail.answers import read_output
from toolrail.connectors import Connector, Servers, connectors_in
from toolrail.errors import DefinitionError
from toolrail.options import check_count, check_flags, check_name, check_positive
from toolrail.tools import Tool
from toolrail.v1 import catalog_pb2

TOKENS_PER_STEP = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Agent:
    """An agent that a worker publishes and clients run by name.

    Args:
        name: Up to 64 letters, digits, `_`, `-` and `.`.
        instructions: The system message.
        description: What an agent that has this one as a tool is told about it.
        tools: Tools and sub-agents. As strings, those of any app: "charts.plot", a namespace as
            "charts.*", or an agent as "agent:researcher". Also `MCP` and `OpenAPI` connectors, and
            the path of an `mcpServers` JSON file.
        tool_choice: "auto", "required", "none", or the tool that each run must call first.
        output: The final answer's type, such as a Pydantic model, or its JSON Schema.
        finish_tool: Give the model a `finish` tool, which takes the final answer.
        ask_user: Give the model an `ask_user` tool, which makes the run wait for an answer.
        advice: Add a few words on failures and empty results to the instructions.
        check_answer: Have a second request compare the answer with the results.
        max_steps: The most steps in one run, before the last reply of a stopped one.
        max_calls: The most calls in one run.
        max_failed_steps: How many failed steps in a row stop a run, or None for no limit.
        max_repeats: How many times the same calls may give the same results, or None for no limit.
        max_run_tokens: How many tokens stop a run. The default is 100,000 for each of `max_steps`.
        max_seconds: How long a run may take, less its time waiting, or None for no limit.
        max_depth: How many levels of sub-agents may run below it.
        max_result_tokens: The most of one result that the model sees at once. The default is
            10,000, and a small context lowers it.
        max_tools_shown: With more tools than this, the model sees the most relevant and can
            search for the rest. None shows them all.
        max_parallel_calls: The most calls of one step that run at once.
        model: Which of the coordinator's models to use, or None for its default.
        fallback_model: Which to turn to, for a step, when that one fails.
        temperature: The sampling temperature, or None for the model server's default.
        max_tokens: The most tokens in one reply, or None for the coordinator's default.
    """

    name: str
    instructions: str = ""
    description: str = ""
    tools: Sequence["Tool[..., Any] | Agent | Connector | Servers | os.PathLike[str] | str"] = ()
    tool_choice: Tool[..., Any] | str = "auto"
    output: Any = None
    finish_tool: bool = False
    ask_user: bool = False
    advice: bool = True
    check_answer: bool = False
    max_steps: int = 20
    max_calls: int = 100
    max_failed_steps: int | None = 3
    max_repeats: int | None = 3
    max_run_tokens: int | None = None
    max_seconds: float | None = 3600
    max_depth: int = 3
    max_result_tokens: int | None = None
    max_tools_shown: int | None = 20
    max_parallel_calls: int = 16
    model: str | None = None
    fallback_model: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        check_name("agent", self.name)
        owner = f"agent {self.name!r}"
        check_count(
            owner,
            1,
            max_steps=self.max_steps or 0,
            max_calls=self.max_calls or 0,
            max_parallel_calls=self.max_parallel_calls or 0,
            max_failed_steps=self.max_failed_steps,
            max_run_tokens=self.max_run_tokens,
            max_tokens=self.max_tokens,
            max_depth=self.max_depth or 0,
            max_result_tokens=self.max_result_tokens,
        )
        check_count(owner, 2, max_repeats=self.max_repeats, max_tools_shown=self.max_tools_shown)
        check_flags(owner, check_answer=self.check_answer)
        check_positive(owner, max_seconds=self.max_seconds)
        check_flags(owner, finish_tool=self.finish_tool, ask_user=self.ask_user, advice=self.advice)
        for option in ("instructions", "description"):
            if not isinstance(getattr(self, option), str):
                raise DefinitionError(f"`{option}` of {owner} is not text. Use a str.")
        if (temperature := self.temperature) is not None and not (
            isinstance(temperature, int | float) and 0 <= temperature < math.inf
        ):
            raise DefinitionError(
                f"`temperature` of {owner} is {temperature!r}. Use a number, 0 or more."
            )
        self._check_tools(owner)
        _ = self._output  # so that a mistake in it is raised here

    @property
    def validator(self) -> Tool[..., Any] | None:
        """The tool that workers validate its answers with, if `output` is a type."""
        return self._output[1]

    @property
    def connectors(self) -> list[Connector]:
        """A worker adds their tools to those that `spec` names."""
        return [each for entry in self._entries for each in entry or ()]

    @property
    def spec(self) -> catalog_pb2.Agent:
        return catalog_pb2.Agent(
            name=self.name,
            instructions=self.instructions,
            description=self.description,
            tools=[f"agent:{e.name}" if isinstance(e, Agent) else _name(e) for e in self._named],
            tool_choice=None if self.tool_choice == "auto" else _name(self.tool_choice),
            output=self._output[0],
            output_validator=self.validator.name if self.validator else None,
            finish_tool=self.finish_tool,
            ask_user=self.ask_user,
            advice=self.advice,
            check_answer=self.check_answer,
            max_depth=self.max_depth,
            max_result_tokens=self.max_result_tokens,
            max_tools_shown=self.max_tools_shown,
            max_steps=self.max_steps,
            max_calls=self.max_calls,
            max_failed_steps=self.max_failed_steps,
            max_repeats=self.max_repeats,
            max_run_tokens=self.max_run_tokens or TOKENS_PER_STEP * self.max_steps,
            max_seconds=self.max_seconds,
            max_parallel_calls=self.max_parallel_calls,
            model=self.model,
            fallback_model=self.fallback_model,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
        )

    @cached_property
    def _entries(self) -> list[list[Connector] | None]:
        return [connectors_in(each) for each in self.tools]

    @property
    def _named(self) -> list[Any]:
        pairs = zip(self.tools, self._entries, strict=True)
        return [each for each, connectors in pairs if connectors is None]

    @cached_property
    def _output(self) -> tuple[str, Tool[..., Any] | None]:
        if self.output is None:
            return "", None
        queues = (each.spec.queue for each in self.tools if isinstance(each, Tool))
        return read_output(self.name, self.output, next(queues, "default"))

    def _check_tools(self, owner: str) -> None:
        if isinstance(self.tools, str) or not isinstance(self.tools, Collection):
            raise DefinitionError(f"`tools` of {owner} is {self.tools!r}. Use a list.")
        for each in self._named:
            if not isinstance(each, Tool | Agent | str):
                raise DefinitionError(
                    f"{getattr(each, '__name__', each)!r} in the tools of {owner} is "
                    "not a tool. Decorate it with @tool."
                )
        names = [_name(each).removeprefix("agent:") for each in self._named]
        names += ["ask_user"] * self.ask_user + ["finish"] * self.finish_tool
        for name, count in Counter(names).items():
            if count > 1:
                raise DefinitionError(
                    f"Agent {self.name!r} has two tools named {name!r}. Rename or remove one."
                )
        if self.connectors:  # the worker checks the choice, once it knows their tools
            return
        choices = ["auto", "none", *(["required"] if names else []), *names]
        spaces = tuple(name[:-1] for name in names if name.endswith(".*"))
        if (choice := _name(self.tool_choice)) not in choices and not str(choice).startswith(
            spaces
        ):
            raise DefinitionError(
                f"`tool_choice` of {owner} is {self.tool_choice!r}. "
                f"Use one of: {', '.join(choices[:50])}."
            )


def _name(tool: Tool[..., Any] | Agent | str) -> str:
    return tool.name if isinstance(tool, Tool | Agent) else tool
