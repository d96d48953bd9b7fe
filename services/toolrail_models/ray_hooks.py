"""Every use of a private or experimental part of Ray. `make test-sglang` is their contract."""

import logging
import os
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from toolrail.errors import SetupError

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""It works on Linux too. Without it Ray swaps 127.0.0.1 for the address of the outward route."""
_LOCAL = {
    "RAY_worker_niceness": "0",  # engines inherit it
    # These three make each message from a replica to the proxy cheaper.
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",  # at 0.1 it is a third of an idle Ray's CPU
}


def session_router() -> dict[str, object]:
    """It hashes `X-Session-Id` to a replica, and tries the next two while that one is full."""
    router = "ray.serve.experimental.consistent_hash_router:ConsistentHashRouter"
    return {"request_router_class": router}


def with_version(deployment: Any, version: str) -> Any:
    """Deploying again keeps the replicas only if the version is the same. By default it is not."""
    return deployment.options(version=version, _internal=True)


def http_options() -> Any:
    """Those in force. Serve has been started."""
    from ray.serve.context import _get_global_client

    client: Any = _get_global_client()
    return client.http_config


def start_deleting(application: str) -> None:
    """The public, blocking form gives up after a minute, and a drain may take longer."""
    from ray import serve

    serve.delete(application, _blocking=False)


@contextmanager
def local_ray(*, verbose: bool) -> Iterator[tuple[str, Path]]:
    """A Ray of our own. Gives its address and its logs' folder. Import Ray only after this."""
    os.environ.update(_QUIET | _LOOPBACK | _LOCAL)
    import ray

    _use_usual_token()
    with _own_home():
        context: Any = ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=verbose,
            logging_level=logging.ERROR,
            object_store_memory=2**29,
            _node_ip_address="127.0.0.1",
        )
        try:
            yield context["gcs_address"], Path(context["session_dir"], "logs")
        finally:
            ray.shutdown()


@contextmanager
def existing_ray(address: str) -> Iterator[None]:
    os.environ.update(_QUIET | (_LOOPBACK if address.startswith("127.0.0.1:") else {}))
    try:
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError) as error:  # Ray itself would keep trying for minutes
        raise SetupError(
            f"Cannot reach Ray at {address}: {error}. Set --ray-address to its head's host:port."
        ) from error
    import ray

    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ray.exceptions.RayError, ConnectionError, RuntimeError) as error:
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise SetupError(
            f"Cannot join Ray at {address}: {cause}. Run this on one of its nodes, with its token."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _use_usual_token() -> None:
    """Ray's token stays in the user's own home, where `toolrail models scale` will find it."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled()
    if (usual := Path.home() / ".ray/auth_token").exists():
        os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(usual))


@contextmanager
def _own_home() -> Iterator[None]:
    """Even with reporting off, Ray probes clouds' metadata addresses unless it finds this file."""
    real = str(Path.home())
    with tempfile.TemporaryDirectory(prefix="toolrail-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home, TOOLRAIL_ENGINE_HOME=real, PYTHONUSERBASE=site.getuserbase())
        try:
            yield
        finally:
            os.environ["HOME"] = real
