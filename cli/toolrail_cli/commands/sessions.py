"""Reading, replaying and cancelling sessions."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolrail_cli.commands import options

if TYPE_CHECKING:
    from toolrail.client import AsyncClient

Status = Literal["running", "waiting", "completed", "stopped", "cancelled", "failed"]


def list_sessions(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    status: Annotated[Status | None, typer.Option(help="Only those that stand so.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    limit: options.Limit = 50,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """List sessions, newest first."""
    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.listing import print_table, take
    from toolrail_cli.terminal import print_json

    found = ask(
        address,
        data_dir,
        lambda client: take(client.list_sessions(agent=agent, status=status, user=user), limit),
    )
    rows = [documents.summary(each) for each in found]
    if json:
        print_json(rows)
        return
    print_table(
        ["SESSION", "AGENT", "USER", "STATUS", "EVENTS", "STARTED (UTC)"],
        (
            [*(row[name] for name in ("id", "agent", "user", "status", "events")), started]
            for row in rows
            for started in [row["create_time"][:19].replace("T", " ")]
        ),
    )


def show(
    session_id: options.SessionId,
    full: Annotated[
        bool, typer.Option("--full", help="Print whole results and tracebacks.")
    ] = False,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Show a session's runs, calls and working memory. With --json, its whole log too."""
    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.narration import Narrator, print_memory
    from toolrail_cli.terminal import brief, out, print_json

    async def work(client: "AsyncClient") -> None:
        session = await client.get_session(session_id)
        events = await client.events(session_id)
        if json:
            print_json(documents.session(session) | {"log": list(map(documents.message, events))})
            return
        whom = f" for {brief(session.user)}" if session.user else ""
        status = session.runs[-1].status
        out.print(f"Session {session.id} with {brief(session.agent, 256)}{whom}: {status}")
        Narrator(width=None if full else 200).tell_all(events)
        print_memory(session)

    ask(address, data_dir, work)


def watch(
    session_id: options.SessionId,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Print a session as it happens, with its calls' progress, until no run is running."""
    from json import dumps

    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.narration import Narrator

    async def work(client: "AsyncClient") -> None:
        narrator = Narrator(width=200)
        async for event in client.watch(session_id):
            if json:
                print(dumps(documents.message(event)), flush=True)
            else:
                narrator.tell(event)

    ask(address, data_dir, work)


def memory(
    session_id: options.SessionId,
    at: Annotated[
        int | None,
        typer.Option(metavar="N", max=2**32, min=1, help="As it stood just after this event."),
    ] = None,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Show a session's working memory, with each value whole."""
    from toolrail.payloads import to_json
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import brief, inert, print_json

    values = ask(address, data_dir, lambda client: client.get_memory(session_id, at))
    if json:
        print_json(values)
        return
    for key, value in values.items():
        print(f"{brief(key)} = {inert(to_json(value))}")


def cancel(
    session_id: options.SessionId,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Cancel a session's run, and wait until its work has stopped."""
    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.terminal import out, print_json

    run = ask(address, data_dir, lambda client: client.cancel(session_id))
    if json:
        print_json(documents.run(run))
    else:
        out.print(f"The run is {run.status}.")
