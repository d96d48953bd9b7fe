"""From a caller's Python values to the requests for a what-if or a case."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from toolrail.requesting import as_context, as_json, check_text, invalid
from toolrail.v1 import what_if_pb2 as api
from toolrail.v1.catalog_pb2 import App

if TYPE_CHECKING:
    from toolrail.agents import Agent

Ask = Literal["always", "changed", "never"]

_ASKING = {
    None: api.ASKING_UNSPECIFIED,
    "always": api.ASKING_ALWAYS,
    "changed": api.ASKING_CHANGED,
    "never": api.ASKING_NEVER,
}


class Changes(TypedDict, total=False):
    """How the agent on trial differs from the published one. `what_if` says what each means."""

    as_agent: "str | Agent | None"
    app: App | None
    model: str | None
    instructions: str | None
    schemas: Mapping[str, Mapping[str, Any]] | None
    live_reads: bool
    context: Mapping[str, Any] | None


def variation(
    *,
    as_agent: "str | Agent | None" = None,
    app: App | None = None,
    model: str | None = None,
    instructions: str | None = None,
    schemas: Mapping[str, Mapping[str, Any]] | None = None,
    live_reads: bool = False,
    context: Mapping[str, Any] | None = None,
) -> api.Variation:
    if as_agent is not None and not isinstance(as_agent, str):
        from toolrail.apps import Members

        if app:
            raise invalid("Give an Agent as `as_agent`, or an `app`, and not both.")
        members = Members(f"Agent {as_agent.name!r}", [as_agent])
        if members.connectors:
            raise invalid(
                f"Agent {as_agent.name!r} has connectors, whose tools only a worker can list. "
                "Name a published agent, or use the command's --app."
            )
        app, as_agent = members.spec(""), as_agent.name
    check_text(as_agent=as_agent or "", model=model or "", instructions=instructions or "")
    return api.Variation(
        app=app,
        agent=as_agent,
        model=model,
        instructions=instructions,
        schemas={name: as_json("A schema", each) for name, each in (schemas or {}).items()},
        live_reads=live_reads,
        context=as_context(context),
    )


def asking(ask: Ask | None) -> api.Asking.ValueType:
    if ask not in _ASKING:
        raise invalid('`ask` must be "always", "changed" or "never".')
    return _ASKING[ask]


def case(
    agent: str, input: str, expect: Sequence[str | Mapping[str, Any]], answer: str, user: str
) -> api.Case:
    check_text(agent=agent, input=input, answer=answer, user=user)
    if not isinstance(expect, list | tuple):
        raise invalid("`expect` must be a list of calls. An empty one expects none.")
    calls = [_expected({"name": each} if isinstance(each, str) else each) for each in expect]
    return api.Case(agent=agent, input=input, expect=calls, answer=answer, user=user)


def _expected(call: object) -> api.ExpectedCall:
    if not (isinstance(call, Mapping) and {"name"} <= set(call) <= {"name", "arguments", "result"}):
        raise invalid(
            "An expected call must be a tool's name, or have `name` and perhaps `arguments` and "
            f"`result`. This is neither: {call!r:.200}"
        )
    fields = {
        key: value if isinstance(value, str) or key == "name" else as_json(f"`{key}`", value)
        for key, value in call.items()
    }
    check_text(**fields)
    return api.ExpectedCall(**fields)
