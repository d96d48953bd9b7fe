"""Replaying one session, and trying a change on many."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from toolrail_cli.commands import options

if TYPE_CHECKING:
    from toolrail.client import AsyncClient
    from toolrail.v1.coordinator_pb2 import ReplaySessionResponse


def _flag(name: str, description: str, **details: Any) -> Any:
    return typer.Option(f"--{name}", help=description, **details)


App = Annotated[str | None, _flag("app", "Try this app, which needs no worker.", metavar="APP")]
AsAgent = Annotated[str | None, _flag("as-agent", "Try this agent instead.", metavar="NAME")]
Model = Annotated[str | None, _flag("model", "Try this of the coordinator's models.")]
Instructions = Annotated[str | None, _flag("instructions", "Try these instructions.")]
Schemas = Annotated[
    list[str] | None,
    _flag("schema", "Try this JSON Schema for a tool. It may be repeated.", metavar="TOOL=FILE"),
]
LiveReads = Annotated[bool, _flag("live-reads", "Run a read if it has no recorded result.")]
Ask = Annotated[
    Literal["always", "changed", "never"] | None,
    _flag("ask", "Ask the model for every step, where its request has changed, or for none."),
]
IgnoreWording = Annotated[bool, _flag("ignore-wording", "Compare only calls, and not answers.")]


def replay(
    session_id: options.SessionId,
    step: Annotated[
        int | None, _flag("step", "Print this step's request to the model.", min=1, max=2**31)
    ] = None,
    steps: Annotated[bool, _flag("steps", "Print each step's request, one to a line.")] = False,
    what_if: Annotated[bool, _flag("what-if", "Try the agent as it is published now.")] = False,
    app: App = None,
    as_agent: AsAgent = None,
    model: Model = None,
    instructions: Instructions = None,
    schemas: Schemas = None,
    live_reads: LiveReads = False,
    ask: Ask = None,
    ignore_wording: IgnoreWording = False,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Check a session against its log, or see what a change would have made of it.

    No replay runs a write. The exit status is 1 if it diverges.
    """
    from toolrail_cli import connecting, documents
    from toolrail_cli.terminal import print_json
    from toolrail_cli.trials import report
    from toolrail_cli.trials.changes import read_changes
    from toolrail_cli.trials.verdicts import exit_status, of_what_if

    changes = read_changes(app, as_agent, model, instructions, schemas, live_reads)
    what_if = what_if or bool(changes or ask or ignore_wording)
    if sum(map(bool, (what_if, step, steps))) > 1:
        raise typer.BadParameter("Give only one of --step, --steps and a what-if's flags.")

    async def work(client: "AsyncClient") -> int:
        if step:
            print_json(await client.get_request(session_id, step))
            return 0
        if steps:
            await _print_requests(client, session_id)
            return 0
        if not what_if:
            return _print_exact(await client.replay(session_id), json)
        found = await client.what_if(session_id, ask=ask, ignore_wording=ignore_wording, **changes)
        verdict = of_what_if(session_id, found)
        if json:
            print_json(verdict.document() | documents.message(found))
        else:
            report.print_what_if(verdict, found)
        return exit_status([verdict], missed=not verdict.has_passed)

    raise typer.Exit(connecting.ask(address, data_dir, work))


def evaluate(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SESSION | FILE]...",
            help="Sessions' ids, or files of cases. The default is the newest sessions.",
        ),
    ] = None,
    agent: Annotated[
        str | None, _flag("agent", "Whose sessions, or the agent of cases that name none.")
    ] = None,
    limit: Annotated[int, _flag("limit", "How many of the newest sessions.", min=1)] = 200,
    app: App = None,
    as_agent: AsAgent = None,
    model: Model = None,
    instructions: Instructions = None,
    schemas: Schemas = None,
    live_reads: LiveReads = False,
    ask: Ask = None,
    ignore_wording: IgnoreWording = False,
    min_pass: Annotated[float, _flag("min-pass", "Percent to pass.", min=0, max=100)] = 100,
    min_accuracy: Annotated[
        float, _flag("min-accuracy", "Percent of cases with the right tools.", min=0, max=100)
    ] = 0,
    min_validity: Annotated[
        float, _flag("min-validity", "Percent of calls that are not refused.", min=0, max=100)
    ] = 0,
    parallel: Annotated[int, _flag("parallel", "How many at once.", min=1, max=256)] = 8,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Try a change on many sessions, or on cases with expected calls. No write runs.

    The exit status is 1 if a threshold is missed, and 2 if something could not be tried.
    """
    from toolrail_cli import connecting
    from toolrail_cli.terminal import print_json
    from toolrail_cli.trials import report
    from toolrail_cli.trials.changes import read_changes
    from toolrail_cli.trials.evaluation import Evaluation, read_targets
    from toolrail_cli.trials.verdicts import Figures, exit_status

    sessions, cases = read_targets(targets or [], agent or as_agent)
    changes = read_changes(app, as_agent, model, instructions, schemas, live_reads)

    async def work(client: "AsyncClient") -> int:
        evaluation = Evaluation(client, changes, ask, ignore_wording)
        if targets:
            evaluation.add(sessions, cases)
        else:
            await evaluation.add_newest(agent, limit)
        verdicts = await evaluation.run(parallel)
        figures = Figures.of(verdicts)
        missed = figures.missed(min_pass, min_accuracy, min_validity)
        if json:
            results = [each.document() for each in verdicts]
            print_json(figures.document() | {"missed": missed, "results": results})
        else:
            report.print_evaluation(verdicts, figures, missed)
        return exit_status(verdicts, missed=bool(missed))

    raise typer.Exit(connecting.ask(address, data_dir, work))


def _print_exact(report: "ReplaySessionResponse", json: bool) -> int:
    from toolrail_cli import documents
    from toolrail_cli.terminal import inert, out, print_json

    if json:
        print_json(documents.message(report) | {"exact": not report.divergence})
    elif report.divergence:
        out.print(f"The replay diverged. {inert(report.divergence)}", style="red")
    else:
        out.print(
            f"The replay is exact: {report.prompts} prompt(s) and the end of {report.runs} run(s), "
            f"rebuilt from {report.events} events.",
            style="green",
        )
        out.print(inert(report.output))
    return int(bool(report.divergence))


async def _print_requests(client: "AsyncClient", session_id: str) -> None:
    from json import dumps

    steps = sum(run.steps for run in (await client.get_session(session_id)).runs)
    for step in range(1, steps + 1):
        print(dumps({"step": step, "request": await client.get_request(session_id, step)}))
