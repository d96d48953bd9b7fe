"""Figures on agents and tools."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from toolrail_cli.commands import options

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
WHEN = "a time ago (90m, 24h, 7d) or a date (2027-01-31, 2027-01-31T09:00; UTC unless it says)"


def moment(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"([0-9]+)([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text[:40]!a} is not {WHEN}.") from None


def stats(
    since: Annotated[
        datetime | None,
        typer.Option(
            parser=moment, metavar="WHEN", help=f"The start: {WHEN}.", show_default="a day"
        ),
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(parser=moment, metavar="WHEN", help="The end, likewise.", show_default="now"),
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only this tool, and its agents.")] = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Show figures for each version of each agent and tool, with hints where one is off."""
    from toolrail_cli.connecting import ask
    from toolrail_cli.figures import document, print_figures
    from toolrail_cli.terminal import print_json

    found = ask(
        address,
        data_dir,
        lambda client: client.get_stats(since=since, until=until, agent=agent, tool=tool),
    )
    if json:
        print_json(document(found))
    else:
        print_figures(found)
