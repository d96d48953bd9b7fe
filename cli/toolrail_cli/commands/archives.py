"""Exporting, importing and forking sessions."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolrail_cli.commands import options

if TYPE_CHECKING:
    from toolrail.client import AsyncClient


def export(
    session_id: options.SessionId,
    format: Annotated[
        Literal["toolrail", "openai"],
        typer.Option(help="The whole log with its sub-agents', or a transcript on one line."),
    ] = "toolrail",
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Write a session to standard output, as JSON Lines."""
    from toolrail_cli.connecting import ask

    data = ask(address, data_dir, lambda client: client.export_session(session_id, format=format))
    sys.stdout.buffer.write(data)


def import_(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(help="An export, or OpenAI transcripts. - is standard input."),
    ],
    agent: Annotated[
        str, typer.Option(help="For transcripts: the agent that may go on with them.")
    ] = "imported",
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Store the sessions in a file, and print their ids. None of them runs."""
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import print_json

    data = file.read()
    ids = ask(address, data_dir, lambda client: client.import_sessions(data, agent=agent))
    if json:
        print_json(ids)
    else:
        print("\n".join(ids))


def fork(
    session_id: options.SessionId,
    at: Annotated[int, typer.Option(min=0, max=2**31, help="How many steps to keep.")],
    input: Annotated[
        str, typer.Option(help="New input. It replaces any that has had no reply by then.")
    ] = "",
    call: Annotated[int, typer.Option(min=0, max=2**31, help="A call of the last step kept.")] = 0,
    result: Annotated[str | None, typer.Option(help="What that call gives instead.")] = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Go on from a step in a new, live session. Its calls really run."""
    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import inert, out, print_json

    if bool(call) != (result is not None):
        raise typer.BadParameter("Give --call and --result together.")

    async def work(client: "AsyncClient") -> None:
        edit = None if result is None else (call, result)
        run = await client.fork(session_id, at=at, input=input, result=edit)
        if not json:
            out.print(f"Session {run.session_id} goes on from step {at}.")
        run = await client.wait(run.session_id)
        if json:
            print_json(documents.run(run))
        else:
            out.print(inert(f"{run.status}: {run.output or run.reason or ''}"))

    ask(address, data_dir, work)
