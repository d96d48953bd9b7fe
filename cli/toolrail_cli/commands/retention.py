"""Deleting sessions. Each command counts first, and asks."""

import sys
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.errors import SetupError
from toolrail_cli.commands import options
from toolrail_cli.commands.stats import WHEN, moment

if TYPE_CHECKING:
    from toolrail.client import AsyncClient
    from toolrail.v1.retention_pb2 import Deleted

Deleting = Callable[["AsyncClient", bool], Awaitable["Deleted"]]
"""Its flag says whether this is a dry run."""

DryRun = Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def delete(
    session_id: Annotated[
        str | None, typer.Argument(metavar="[SESSION]", help="The session's id.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Instead: all of this user's.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Cancel a session, or all of a user's, and delete it for good with its sub-agents'."""
    if (session_id is None) == (user is None):
        raise typer.BadParameter("Give either a session's id or --user.")

    def deleting(client: "AsyncClient", is_dry: bool) -> Awaitable["Deleted"]:
        if user is not None:
            return client.erase_user(user, dry_run=is_dry)
        return client.delete_session(session_id or "", dry_run=is_dry)

    _carry_out(
        deleting, "" if user is None else f" of {user!a}", dry_run, yes, address, data_dir, json
    )


def purge(
    older_than: Annotated[
        datetime, typer.Option(parser=moment, metavar="WHEN", help=f"Last active before {WHEN}.")
    ],
    dry_run: DryRun = False,
    yes: Yes = False,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Delete old sessions for good, but none that is running or waiting."""

    def deleting(client: "AsyncClient", is_dry: bool) -> Awaitable["Deleted"]:
        return client.purge_sessions(older_than=older_than, dry_run=is_dry)

    which = f" last active before {older_than:%Y-%m-%d %H:%M:%S} UTC"
    _carry_out(deleting, which, dry_run, yes, address, data_dir, json)


def _carry_out(
    deleting: Deleting,
    which: str,
    dry_run: bool,
    yes: bool,
    address: str | None,
    data_dir: Path | None,
    json: bool,
) -> None:
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import print_json

    def describe(found: "Deleted") -> str:
        under_way = f", {found.cancelled:,} of them under way" if found.cancelled else ""
        return f"{found.sessions:,} session(s){which}{under_way}, with {found.events:,} event(s)"

    found = ask(address, data_dir, lambda client: deleting(client, dry_run or not yes))
    if found.sessions and not (dry_run or yes):
        if not sys.stdin.isatty():
            raise SetupError(f"This would delete {describe(found)}, for good. Add --yes to do so.")
        typer.confirm(f"Delete {describe(found)}, for good?", abort=True, err=True)
        found = ask(address, data_dir, lambda client: deleting(client, False))
    if json:
        counts = {name: getattr(found, name) for name in ("sessions", "events", "cancelled")}
        print_json(counts | {"dry_run": dry_run})
    else:
        print(f"{'Would delete' if dry_run else 'Deleted'} {describe(found)}.")
