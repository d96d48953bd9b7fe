"""The commands that bring a private stack of their own."""

import json
import os
from typing import Annotated, Any

import typer

from toolrail.errors import SetupError
from toolrail_cli.commands import options
from toolrail_cli.startup import require_extra

_DEMO_APP = "toolrail_examples.order_support"
_DEMO_INPUT = "What is the status of orders A17 and B42?"
_DEMO_USER = "c-17"

Session = Annotated[str | None, typer.Option(help="Continue this session.")]


def demo(
    input: Annotated[str, typer.Argument(help="What the customer says.")] = _DEMO_INPUT,
    session: Session = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    redis_url: options.RedisUrl = None,
    model_url: options.ModelUrl = None,
    model: options.Model = None,
    gguf: options.Gguf = None,
    json: options.Json = False,
) -> None:
    """Ask the example order-support agent something, with a real model."""
    orders = (data_dir or options.DEFAULT_DATA_DIR).expanduser().absolute() / "orders.sqlite3"
    os.environ.setdefault("ORDERS_DATABASE", str(orders))
    run(
        [_DEMO_APP],
        input,
        session=session,
        user=_DEMO_USER,
        data_dir=data_dir,
        database_url=database_url,
        redis_url=redis_url,
        model_url=model_url,
        model=model,
        gguf=gguf,
        json=json,
    )


def run(
    apps: options.Apps,
    input: Annotated[str, typer.Argument(help="The user's message.")],
    agent: Annotated[str | None, typer.Option(help="Which agent, if there are several.")] = None,
    session: Session = None,
    user: Annotated[str | None, typer.Option(help="Whom the session is for.")] = None,
    instructions: Annotated[
        str | None, typer.Option(help="Added to the agent's instructions for this run.")
    ] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="JSON", help="An object to put in working memory.")
    ] = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    redis_url: options.RedisUrl = None,
    model_url: options.ModelUrl = None,
    model: options.Model = None,
    gguf: options.Gguf = None,
    json: options.Json = False,
) -> None:
    """Do one run on a private stack, and print it live."""
    require_extra("stack", suggest="stack" if model_url else "local")
    from toolrail_cli.one_run import run_once
    from toolrail_cli.stack.whole import Plan

    folder = data_dir or options.DEFAULT_DATA_DIR
    plan = Plan(apps, folder, database_url, redis_url, model_url, model, gguf)
    seed = None if memory is None else _read_seed(memory)
    if not run_once(
        plan,
        agent,
        input,
        session_id=session,
        user=user,
        instructions=instructions,
        memory=seed,
        as_json=json,
    ):
        raise typer.Exit(1)


def dev(
    apps: options.Apps,
    port: options.Port = 50051,
    reload: Annotated[
        bool, typer.Option("--reload", help="Swap an app's worker whenever its code is saved.")
    ] = False,
    console_port: Annotated[
        int,
        options.setting("console-port", "The console's port; 0 for a free one.", min=0, max=65535),
    ] = 0,
    trace_url: options.TraceUrl = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    redis_url: options.RedisUrl = None,
    model_url: options.ModelUrl = None,
    model: options.Model = None,
    gguf: options.Gguf = None,
    drain_seconds: options.DrainSeconds = 30,
) -> None:
    """Serve apps on a private stack until stopped."""
    require_extra("stack", suggest="stack" if model_url else "local")
    from toolrail_cli.stack.dev import serve_dev
    from toolrail_cli.stack.whole import Plan

    folder = data_dir or options.DEFAULT_DATA_DIR
    plan = Plan(apps, folder, database_url, redis_url, model_url, model, gguf)
    serve_dev(plan, port, console_port, trace_url, drain_seconds, reload=reload)


def _read_seed(text: str) -> dict[str, Any]:
    advice = """Give an object, such as '{"cart": []}'."""
    try:
        seed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"--memory is not JSON: {error}. {advice}") from error
    if not isinstance(seed, dict):
        raise SetupError(f"--memory is not a JSON object. {advice}")
    return seed
