"""Running one tool in the foreground."""

from pathlib import Path
from typing import Annotated

import typer

from toolrail_cli.commands import options


def call(
    app: options.App,
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[
        str | None, typer.Argument(help="A JSON object, or - to read one from standard input.")
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(help="Take the arguments, user and memory from this session's log."),
    ] = None,
    number: Annotated[
        int | None,
        typer.Option("--call", min=1, help="Which call there. The default is the tool's last."),
    ] = None,
    user: Annotated[str | None, typer.Option(help="What the tool reads as ctx.user.")] = None,
    context: Annotated[
        str | None, typer.Option(metavar="FILE", help="A JSON object for ctx.values.")
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="PARAMETER=PATH", help="Pass a file. It may be repeated."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder for the files in its result.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Approve the call, or repeat a logged write, unasked.")
    ] = False,
    pdb: Annotated[bool, typer.Option("--pdb", help="Debug an exception where it arose.")] = False,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Run one tool in this process, so that print and breakpoint() work. It really runs."""
    from toolrail_cli.startup import require_extra

    require_extra("testing")
    from toolrail_cli import connecting
    from toolrail_cli.foreground import given, running

    if (session and (arguments or files)) or (number and not session):
        raise typer.BadParameter("Give either the arguments, or --session and perhaps --call.")
    found = running.find_tool(app, tool)
    if session:
        request = connecting.ask(
            address, data_dir, lambda client: given.logged(client, session, tool, number)
        )
    else:
        request = given.typed(arguments, files or [])
    request.user = user or request.user
    request.context = given.context(context)
    made = running.run(found, request, yes=yes, debugs=pdb)
    running.report(made, save, json=json)
    raise typer.Exit(0 if made.result is not None else 1)
