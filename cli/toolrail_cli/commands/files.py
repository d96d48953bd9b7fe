"""Listing and downloading the files that a session's tools returned."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from toolrail.errors import SetupError
from toolrail_cli.commands import options


def list_files(
    session_id: options.SessionId,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """List the files in a session's results."""
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import inert, out, print_json

    session = ask(address, data_dir, lambda client: client.get_session(session_id))
    files = {file.id: file for run in session.runs for file in run.files}.values()
    if json:
        fields = ("id", "media_type", "name", "size", "sha256")
        print_json([{name: getattr(file, name) for name in fields} for file in files])
        return
    for file in files:
        out.print(inert(f"{file.id}  {file.size:>10,}  {file.media_type}  {file.name}".rstrip()))


def get(
    session_id: options.SessionId,
    file_id: Annotated[str, typer.Argument(metavar="FILE", help="Its reference: file_...")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Where to write it, if not to a pipe."),
    ] = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Download a file. Its own name is never used as a path."""
    from toolrail_cli.connecting import ask

    file = ask(address, data_dir, lambda client: client.download(session_id, file_id))
    try:
        with output.open("wb") if output else nullcontext(sys.stdout.buffer) as target:
            if target.isatty():
                raise SetupError("A file is not written to a terminal. Give --output, or a pipe.")
            target.write(file.data)
    except OSError as error:
        raise SetupError(f"Cannot write to {output or 'the pipe'}: {error.strerror}.") from error
