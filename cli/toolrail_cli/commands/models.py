"""SGLang replicas on Ray Serve."""

import logging
import os
import signal
import socket
from contextlib import suppress
from typing import Annotated

import typer

from toolrail.errors import SetupError
from toolrail_cli.commands import options
from toolrail_cli.commands.options import setting
from toolrail_cli.startup import prepare_process, require_extra, required

logger = logging.getLogger("toolrail_models")

RayAddress = Annotated[str | None, setting("ray-address", "An existing Ray's host:port.")]


def models(
    context: typer.Context,
    model: Annotated[str | None, setting("model", "A Hugging Face name, or a folder.")] = None,
    engine_python: Annotated[
        str | None, setting("engine-python", "A Python that has SGLang.", show_default="python3")
    ] = None,
    engine_args: Annotated[
        str | None, setting("engine-args", "More arguments for SGLang, quoted as in a shell.")
    ] = None,
    tensor_parallel: Annotated[
        int | None, setting("tensor-parallel", "GPUs to split the model over.", show_default="1")
    ] = None,
    gpus: Annotated[
        float | None, setting("gpus", "GPUs for each replica.", show_default="--tensor-parallel")
    ] = None,
    tool_call_parser: Annotated[
        str | None, setting("tool-call-parser", "SGLang's parser of calls.", show_default="auto")
    ] = None,
    reasoning_parser: Annotated[
        str | None, setting("reasoning-parser", "SGLang's parser of reasoning.")
    ] = None,
    min_replicas: Annotated[
        int | None, setting("min-replicas", "The fewest replicas.", show_default="1")
    ] = None,
    max_replicas: Annotated[
        int | None, setting("max-replicas", "The most replicas.", show_default="--min-replicas")
    ] = None,
    replica_requests: Annotated[
        int | None,
        setting("replica-requests", "Requests at once on each replica.", show_default="64"),
    ] = None,
    coalesce_ms: Annotated[
        float | None, setting("coalesce-ms", "How long chunks may gather.", show_default="100")
    ] = None,
    start_seconds: Annotated[
        float | None, setting("start-seconds", "Time for an engine to start.", show_default="1800")
    ] = None,
    health_seconds: Annotated[
        float | None, setting("health-seconds", "Time for a health check.", show_default="30")
    ] = None,
    drain_seconds: Annotated[
        float | None, setting("drain-seconds", "Time for a replica to finish.", show_default="120")
    ] = None,
    host: options.Host = "127.0.0.1",
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    allow_plaintext: options.AllowPlaintext = False,
    port: Annotated[int, setting("port", "The port for HTTP.", min=1, max=65535)] = 8000,
    ray_address: RayAddress = None,
) -> None:
    if context.invoked_subcommand:
        return
    from toolrail.tls import server_tls

    if os.getenv("TOOLRAIL_TLS_CLIENT_CA"):
        raise SetupError(
            "Ray Serve cannot ask clients for a certificate. Unset TOOLRAIL_TLS_CLIENT_CA here, "
            "or put a proxy with mutual TLS in front."
        )
    tls = server_tls(host, tls_cert, tls_key, None, allow_plaintext)
    require_extra("models")
    from toolrail_models import ray_hooks
    from toolrail_models.settings import Settings, checked, key_digest

    required("model", model)
    settings = checked({name: context.params[name] for name in Settings.model_fields})
    key = key_digest()
    prepare_process()
    if ray_address:
        with ray_hooks.existing_ray(ray_address):
            from toolrail_models import hosting

            url = hosting.listen(host, port, tls, allow_plaintext)
            hosting.deploy(settings, key)
        print(f"{model} is served at {url} on the cluster, which keeps it running.")
        return

    _check_free(host, port)
    verbose = logger.isEnabledFor(logging.DEBUG)
    with suppress(KeyboardInterrupt), ray_hooks.local_ray(verbose=verbose) as (address, logs):
        from toolrail_models import hosting

        signal.signal(signal.SIGTERM, signal.default_int_handler)  # nothing to drain yet
        hosting.check_gpus(settings)
        logger.info("Starting SGLang. Ray is at %s and logs to %s", address, logs)
        url = hosting.listen(host, port, tls, allow_plaintext)
        hosting.deploy(settings, key)
        logger.info("%s is served at %s", model, url)
        hosting.serve_until_stopped(settings.drain_seconds)


def scale(
    min_replicas: Annotated[int, typer.Argument(metavar="MIN", min=1, help="The fewest replicas.")],
    max_replicas: Annotated[
        int | None, typer.Argument(metavar="[MAX]", help="The most. By default, MIN.")
    ] = None,
    ray_address: RayAddress = None,
) -> None:
    """Change the number of replicas. Those that stay keep their caches, and the rest drain."""
    require_extra("models")
    from toolrail_models import ray_hooks

    if max_replicas is not None and max_replicas < min_replicas:
        raise SetupError("MAX is less than MIN. Raise it, or omit it.")
    with ray_hooks.existing_ray(required("ray-address", ray_address)):
        from toolrail_models import hosting

        print(f"Replicas: {hosting.scale(min_replicas, max_replicas)} running.")


def _check_free(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SetupError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from error
