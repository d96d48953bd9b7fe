"""Putting the application on Ray, resizing it and taking it off. Ray is connected already."""

import logging
import re
import signal
import time
from pathlib import Path

import ray
from ray import serve

from toolrail.errors import SetupError
from toolrail.tls import ServerTls, is_loopback
from toolrail_models import ray_hooks
from toolrail_models.application import bind
from toolrail_models.settings import Settings, checked

logger = logging.getLogger(__name__)

NAME = "toolrail-models"
_POLL_SECONDS = 1


def check_gpus(settings: Settings) -> None:
    """For a Ray that cannot grow, where Serve would wait for ever."""
    wanted = settings.min_replicas * settings.replica_gpus
    if wanted > (found := ray.cluster_resources().get("GPU", 0)):
        raise SetupError(
            f"The replicas need {wanted:g} GPU(s), and Ray finds {found:g}. Lower --min-replicas "
            "or --gpus, or give a cluster's --ray-address."
        )


def listen(host: str, port: int, tls: ServerTls | None, allow_plaintext: bool) -> str:
    """Start Serve, and return the endpoint's URL. A Serve that runs already keeps its options."""
    _hush()
    files = {"ssl_certfile": tls.cert, "ssl_keyfile": tls.key} if tls else {}
    paths = {name: str(Path(str(file)).absolute()) for name, file in files.items()}
    serve.start(http_options={"host": host, "port": port, **paths})
    actual = ray_hooks.http_options()
    if not actual.ssl_certfile and (tls or not (allow_plaintext or is_loopback(actual.host))):
        raise SetupError(
            f"That cluster already runs Serve on {actual.host} without TLS. Stop it with "
            "`serve shutdown`. Or, on a network that you trust, give --allow-plaintext and no "
            "certificate."
        )
    if tls and actual.ssl_certfile != paths["ssl_certfile"]:
        raise SetupError(
            f"That cluster already runs Serve with the certificate {actual.ssl_certfile}. "
            "To change it, stop Serve with `serve shutdown`."
        )
    name = f"[{actual.host}]" if ":" in actual.host else actual.host
    return f"{'https' if actual.ssl_certfile else 'http'}://{name}:{actual.port}/v1"


def deploy(settings: Settings, key: bytes) -> None:
    """Return once the replicas serve."""
    try:
        serve.run(bind(settings, key), name=NAME)
    except RuntimeError as error:
        raise SetupError(_why_it_failed(error)) from error


def scale(min_replicas: int, max_replicas: int | None) -> int:
    """Return how many replicas run, once that is within the new bounds."""
    _hush()
    if NAME not in serve.status().applications:
        raise SetupError("That Ray serves no models. Start them with `toolrail models`.")
    settings, key = serve.get_app_handle(NAME).arguments.remote().result()
    bounds = {"min_replicas": min_replicas, "max_replicas": max_replicas}
    deploy(checked(settings.model_dump() | bounds), key)
    return _replicas().get("RUNNING", 0)


def serve_until_stopped(drain_seconds: float) -> None:
    """SIGTERM drains. Ctrl-C, or a second signal, raises KeyboardInterrupt."""
    asked = False

    def ask(*_: object) -> None:
        nonlocal asked
        asked = True
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    signal.signal(signal.SIGTERM, ask)
    known = None
    while not asked:
        if (replicas := _replicas()) != known:
            known = replicas
            counts = [f"{count} {state.lower()}" for state, count in sorted(replicas.items())]
            logger.info("Replicas: %s.", ", ".join(counts) or "none")
        time.sleep(_POLL_SECONDS)
    logger.info("Draining, for up to %g s.", drain_seconds)
    ray_hooks.start_deleting(NAME)
    while NAME in serve.status().applications:
        time.sleep(_POLL_SECONDS / 10)


def _why_it_failed(error: Exception) -> str:
    """A deployment's message holds its replica's whole traceback."""
    text = str(error)
    if application := serve.status().applications.get(NAME):
        text = "".join(each.message for each in application.deployments.values()) or text
    ours: list[str] = re.findall(r"SetupError: (.+)", text)
    return ours[-1] if ours else f"{text.strip().splitlines()[-1].rstrip('.')}. See Ray's logs."


def _replicas() -> dict[str, int]:
    """How many are in each state."""
    try:
        application = serve.status().applications[NAME]
    except (KeyError, ray.exceptions.RayError) as error:
        raise SetupError("Ray no longer serves the models. Start them again.") from error
    deployments = application.deployments.values()
    return {state: count for each in deployments for state, count in each.replica_states.items()}


def _hush() -> None:
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
