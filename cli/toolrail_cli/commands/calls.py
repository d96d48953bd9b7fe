"""Finding failed calls, reading results, giving feedback, and settling calls that need a person."""

import getpass
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.errors import RequestError
from toolrail_cli.commands import options

if TYPE_CHECKING:
    from toolrail.client import AsyncClient
    from toolrail.views import Call

Number = Annotated[
    int, typer.Argument(metavar="CALL", min=1, max=2**31, help="The call's number in the session.")
]
By = Annotated[str | None, typer.Option(help="Who decided.", show_default="your user name")]
Reason = Annotated[str, typer.Option(help="Why.")]


def list_calls(
    error: Annotated[
        str | None, typer.Option(help="Only this code, such as outcome_unknown.")
    ] = None,
    limit: options.Limit = 50,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """List the calls that failed, newest session first."""
    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.listing import print_table, take
    from toolrail_cli.terminal import print_json

    calls = ask(
        address, data_dir, lambda client: take(client.list_failed_calls(error=error), limit)
    )
    if json:
        print_json([documents.call(each) for each in calls])
        return
    print_table(
        ["SESSION", "CALL", "TOOL", "ERROR", "RESOLVED", "ARGUMENTS"],
        (
            [c.session_id, c.number, c.name, c.error, _resolution(c), c.proto.call.arguments]
            for c in calls
        ),
    )


def pending(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Stay, and print a line for each new one.")
    ] = False,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """List the calls that wait for a person, oldest session first."""
    from json import dumps

    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.deciding import describe
    from toolrail_cli.terminal import out, print_json

    async def work(client: "AsyncClient") -> None:
        calls = (client.watch_pending if follow else client.list_pending)(agent=agent)
        if json and not follow:
            print_json([documents.call(call) async for call in calls])
            return
        async for call in calls:
            if json:
                print(dumps(documents.call(call)), flush=True)
            else:
                out.print(f"{call.session_id} {describe(call)}")

    ask(address, data_dir, work)


def result(
    session_id: options.SessionId,
    number: Number,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Print one call's whole result: its exact bytes to a pipe or a file."""
    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import inert, print_json

    call = ask(address, data_dir, lambda client: client.get_call(session_id, number))
    if json:
        print_json(documents.call(call))
    elif (text := call.result) is None:
        why = f"failed as {call.error}: {call.message}" if call.error else "has not ended yet."
        raise RequestError("FAILED_PRECONDITION", f"Call {number} {why}")
    elif sys.stdout.isatty():
        print(inert(text))
    else:
        sys.stdout.buffer.write(text.encode())


def resolve(
    session_id: options.SessionId,
    number: Number,
    applied: Annotated[
        bool, typer.Option("--applied/--not-applied", help="Whether the write took effect.")
    ],
    note: Annotated[str, typer.Option(help="More for the model to read.")] = "",
    by: By = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Record what became of a write whose outcome was unknown. The model is told."""
    act = _Act(session_id, number, address, data_dir, json)
    act("resolved", lambda c, call: c.resolve(call, applied=applied, by=_who(by), note=note))


def approve(
    session_id: options.SessionId,
    number: Number,
    reason: Reason = "",
    by: By = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Let a call that waits for a person run."""
    act = _Act(session_id, number, address, data_dir, json)
    act("approved", lambda client, call: client.approve(call, by=_who(by), reason=reason))


def deny(
    session_id: options.SessionId,
    number: Number,
    reason: Reason = "",
    by: By = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Refuse a call that waits for a person. The model reads the reason."""
    act = _Act(session_id, number, address, data_dir, json)
    act("denied", lambda client, call: client.deny(call, by=_who(by), reason=reason))


def answer(
    session_id: options.SessionId,
    number: Number,
    text: Annotated[str, typer.Argument(metavar="ANSWER")],
    by: By = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Answer a question that the model has asked."""
    act = _Act(session_id, number, address, data_dir, json)
    act("answered", lambda client, call: client.answer(call, text, by=_who(by)))


def cancel(
    session_id: options.SessionId,
    number: Number,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Cancel one call. Its run goes on without it."""
    act = _Act(session_id, number, address, data_dir, json)
    act("cancelled, unless it had ended", lambda client, call: client.cancel(call))


def feedback(
    session_id: options.SessionId,
    number: Number,
    right: Annotated[bool, typer.Option("--right/--wrong", help="Whether it was the right tool.")],
    expected: Annotated[str, typer.Option(metavar="TOOL", help="The one that was.")] = "",
    note: Annotated[str, typer.Option(help="More for people to read.")] = "",
    by: By = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Record whether a call was of the right tool, for `toolrail stats`. The model is not told."""
    verdict = {"expected_tool": expected, "by": _who(by), "note": note}
    act = _Act(session_id, number, address, data_dir, json)
    act("judged", lambda client, call: client.record_feedback(call, right_tool=right, **verdict))


@dataclass(frozen=True)
class _Act:
    """Does something to one call, and prints how the call then stands."""

    session_id: str
    number: int
    address: str | None
    data_dir: Path | None
    as_json: bool

    def __call__(
        self, done: str, act: Callable[["AsyncClient", "Call"], Awaitable[object]]
    ) -> None:
        from toolrail_cli import documents
        from toolrail_cli.connecting import ask
        from toolrail_cli.terminal import out, print_json

        async def work(client: "AsyncClient") -> None:
            await act(client, await client.get_call(self.session_id, self.number))
            if self.as_json:
                print_json(documents.call(await client.get_call(self.session_id, self.number)))
            else:
                out.print(f"Call {self.number} is {done}.")

        ask(self.address, self.data_dir, work)


def _who(by: str | None) -> str:
    return by or getpass.getuser()


def _resolution(call: "Call") -> str:
    if not call.proto.HasField("resolution"):
        return "-"
    return "applied" if call.proto.resolution.applied else "not applied"
