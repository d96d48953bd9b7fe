"""One run on a private stack, printed as it happens."""

import asyncio
import sys
from contextlib import aclosing, suppress
from typing import Unpack

from toolrail.client import AsyncClient
from toolrail.errors import SetupError
from toolrail.lifetime import first
from toolrail.methods.running import StartOptions
from toolrail.v1.catalog_pb2 import App
from toolrail.views import RunStatus
from toolrail_cli import documents
from toolrail_cli.deciding import decide
from toolrail_cli.inspecting import inspect_app
from toolrail_cli.narration import Narrator, print_memory
from toolrail_cli.stack.whole import Plan, Servers, start_servers, start_services
from toolrail_cli.startup import run_service
from toolrail_cli.terminal import command_line, err, out, print_json


def run_once(
    plan: Plan, agent: str | None, input: str, *, as_json: bool, **options: Unpack[StartOptions]
) -> bool:
    """Whether the run completed."""
    agent = _choose_agent([inspect_app(each) for each in plan.apps], agent)
    if err.is_terminal:
        err.print("Starting Postgres, Redis, the model, a coordinator and a worker…", style="dim")
    with start_servers(plan) as servers:
        return run_service(_run(plan, servers, agent, input, as_json, options), for_a_person=True)


async def _run(
    plan: Plan, servers: Servers, agent: str, input: str, as_json: bool, options: StartOptions
) -> bool:
    data = servers.data
    async with (
        start_services(plan, servers),
        AsyncClient(f"unix:{data.coordinator_socket}", api_key=data.api_key) as client,
    ):
        earlier = options.get("session_id")
        after = (await client.get_session(earlier)).proto.session.events if earlier else 0
        run = await client.start(agent, input, **options)
        try:
            await _follow(client, run.session_id, after, as_json)
        except asyncio.CancelledError:  # Ctrl-C: otherwise the next start would resume the run
            with suppress(TimeoutError):
                await asyncio.wait_for(client.cancel(run), 5)
            raise
        session = await client.get_session(run.session_id)

    if as_json:
        print_json(documents.run(session.runs[-1]))
    else:
        print_memory(session)
        if session.runs[-1].pending:
            out.print(
                "\nThe run waits for a person. Start the stack, and then decide:", style="dim"
            )
            out.print(f"  {command_line('dev', *plan.apps, '--data-dir', str(data.path))}")
            out.print(f"  {command_line('calls', 'pending', '--data-dir', str(data.path))}")
        out.print("\nReplay it from the log, with no model and no worker:", style="dim")
        out.print(f"  {command_line('replay', session.id, '--data-dir', str(data.path))}")
    return session.runs[-1].status == RunStatus.COMPLETED


async def _follow(client: AsyncClient, session_id: str, after: int, as_json: bool) -> None:
    """Until the run ends, or waits for a person while there is none at the terminal."""
    narrator = Narrator(width=200)
    while True:
        async for event in client.watch(session_id, after=after):
            after = event.number or after
            if not as_json:
                narrator.tell(event)
        pending = (await client.get_run(session_id)).pending
        if not (pending and sys.stdin.isatty() and err.is_terminal):
            return
        await first(decide(client, pending[0]), _until_resumed(client, session_id, after))


async def _until_resumed(client: AsyncClient, session_id: str, after: int) -> None:
    """The request may expire, or be decided from elsewhere."""
    async with aclosing(client.watch(session_id, after=after, follow=True)) as events:
        await anext(events)


def _choose_agent(apps: list[App], name: str | None) -> str:
    names = [agent.name for app in apps for agent in app.agents]
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    subject = f"{' and '.join(app.name for app in apps)} {'have' if apps[1:] else 'has'}"
    if not names:
        raise SetupError(f"{subject} no agent. Define one at the top level.")
    problem = f"no agent named {name!r}" if name else "several agents"
    raise SetupError(f"{subject} {problem}. Choose with --agent: {', '.join(names)}.")
