"""One service each, for production."""

from typing import Annotated

import typer

from toolrail_cli.commands import options
from toolrail_cli.commands.options import setting
from toolrail_cli.startup import require_extra, required, run_service


def coordinator(
    port: options.Port = 50051,
    host: options.Host = "127.0.0.1",
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    tls_client_ca: options.TlsClientCa = None,
    allow_plaintext: options.AllowPlaintext = False,
    database_url: options.DatabaseUrl = None,
    redis_url: options.RedisUrl = None,
    model_url: options.ModelUrl = None,
    model: options.Model = None,
    model_context: Annotated[
        int | None, setting("model-context", "The model's context size in tokens.", min=64)
    ] = None,
    model_stall_seconds: Annotated[
        float, setting("model-stall-seconds", "Silence after which a request is retried.", min=0.1)
    ] = 120,
    max_runs: Annotated[
        int, setting("max-runs", "Runs at once, before starts queue.", min=1)
    ] = 4096,
    max_streams: Annotated[
        int, setting("max-streams", "Streams that one tenant may hold open.", min=1)
    ] = 10_000,
    admission_seconds: Annotated[
        float, setting("admission-seconds", "How long a start may queue.", min=0)
    ] = 5,
    worker_wait_seconds: Annotated[
        float, setting("worker-wait-seconds", "How long a call may wait to start.", min=0.5)
    ] = 60,
    retention_days: Annotated[
        float | None,
        setting(
            "retention-days",
            "Keep purging the sessions whose last event is older than this.",
            min=0.00001,
            max=100_000,
            show_default="never",
        ),
    ] = None,
    drain_seconds: options.DrainSeconds = 30,
) -> None:
    """Serve the API and run agents. Its key is TOOLRAIL_API_KEY."""
    require_extra("coordinator")
    import os

    from toolrail.connection import checked_key
    from toolrail.tls import server_tls
    from toolrail_coordinator.coordinator import coordinate
    from toolrail_coordinator.settings import ModelSettings, Settings, given_keys, named_models

    tls = server_tls(host, tls_cert, tls_key, tls_client_ca, allow_plaintext)
    key = checked_key(None)
    settings = Settings(
        database_url=required("database-url", database_url),
        redis_url=required("redis-url", redis_url),
        models=named_models(
            ModelSettings(
                url=required("model-url", model_url),
                name=model,
                api_key=os.environ.get("TOOLRAIL_MODEL_API_KEY"),
                context=model_context,
                stall_seconds=model_stall_seconds,
            )
        ),
        keys=given_keys(key, worker=os.getenv("TOOLRAIL_WORKER_KEY", "").strip()),
        secret=os.environ.get("TOOLRAIL_SECRET_KEY") or key,
        max_runs=max_runs,
        max_streams=max_streams,
        admission_seconds=admission_seconds,
        worker_wait_seconds=worker_wait_seconds,
        retention_days=retention_days,
    )
    run_service(coordinate(settings, host, port, tls, drain_seconds))


def worker(
    app: options.App,
    address: options.Address = None,
    redis_url: options.RedisUrl = None,
    queues: Annotated[
        str, setting("queues", "Serve only the tools on these queues, with commas between.")
    ] = "",
    processes: Annotated[
        int | None,
        setting(
            "processes",
            "Isolated calls at once.",
            min=1,
            show_default="16, and fewer with a large resource",
        ),
    ] = None,
    memory_limit_mb: Annotated[
        int, setting("memory-limit-mb", "The most resident memory for each process.", min=64)
    ] = 2048,
    drain_seconds: options.DrainSeconds = 30,
) -> None:
    """Publish an app and run its tools. Its key is TOOLRAIL_API_KEY."""
    require_extra("worker")
    from toolrail_worker.worker import Settings, work

    settings = Settings(
        app=app,
        redis_url=required("redis-url", redis_url),
        address=address,
        queues=queues.replace(",", " ").split(),
        processes=processes,
        memory_limit=memory_limit_mb * 2**20,
        drain_seconds=drain_seconds,
    )
    run_service(work(settings))


def gateway(
    port: Annotated[int, setting("port", "The port for HTTP.", min=1, max=65535)] = 8080,
    host: options.Host = "127.0.0.1",
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    tls_client_ca: options.TlsClientCa = None,
    allow_plaintext: options.AllowPlaintext = False,
    address: options.Address = None,
    allowed_hosts: Annotated[
        str, setting("allowed-hosts", "The names that people reach it by, with commas between.")
    ] = "",
    trace_url: options.TraceUrl = None,
    listener: Annotated[int | None, typer.Option(hidden=True)] = None,  # `dev` passes a socket
) -> None:
    """Serve the console, MCP and an OpenAI-style API. Copies share TOOLRAIL_GATEWAY_SECRET."""
    require_extra("gateway")
    import os
    import socket

    from toolrail.lifetime import listen
    from toolrail.tls import server_tls
    from toolrail_gateway.gateway import serve
    from toolrail_gateway.settings import Settings

    settings = Settings(
        address=address,
        secret=os.environ.get("TOOLRAIL_GATEWAY_SECRET"),
        allowed_hosts=allowed_hosts.lower().replace(",", " ").split(),
        trace_url=trace_url,
        tls=server_tls(host, tls_cert, tls_key, tls_client_ca, allow_plaintext),
    )
    with listen(host, port) if listener is None else socket.socket(fileno=listener) as listening:
        run_service(serve(settings, listening))


def mcp(
    address: options.Address = None,
    agent: Annotated[str, typer.Option(help="Serve only this agent's tools.")] = "",
    tools: Annotated[
        str, typer.Option(help="Names, namespaces and agent:NAME, with commas between.")
    ] = "",
    user: Annotated[str, typer.Option(help="Whom the calls are for.")] = "",
    conversation: Annotated[
        str, typer.Option(help="A name for a session that outlasts this.")
    ] = "",
) -> None:
    """Serve the tools and agents to an MCP client on stdio. TOOLRAIL_CONTEXT has their context."""
    require_extra("gateway")
    import os

    from toolrail_gateway.mcp.stdio import serve_stdio

    serving = serve_stdio(
        address,
        agent=agent,
        tools=tools.replace(",", " ").split(),
        user=user,
        conversation=conversation,
        context=os.environ.get("TOOLRAIL_CONTEXT"),
    )
    run_service(serving, for_a_person=True)


def migrate(
    database_url: options.DatabaseUrl = None,
    restored: Annotated[
        bool,
        typer.Option("--restored", help="It has just been restored from a backup or snapshot."),
    ] = False,
) -> None:
    """Set up the database, or bring it up to date."""
    require_extra("coordinator")
    from toolrail_coordinator.store import schema

    changed = run_service(
        schema.migrate(required("database-url", database_url), is_restored=restored)
    )
    at = f"at revision {schema.REVISION}"
    print(f"The database is now {at}." if changed else f"The database is already {at} or later.")
