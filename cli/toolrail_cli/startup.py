"""What every command that runs a service does first."""

import gc
import logging
import os
import signal
from collections.abc import Coroutine
from importlib.util import find_spec
from typing import Any, TypeVar

from toolrail.errors import SetupError

T = TypeVar("T")

_MODULES = {
    "coordinator": ("aiohttp", "asyncpg", "jsonschema_rs", "redis", "sqlalchemy", "uvloop"),
    "gateway": ("cryptography", "jinja2", "mcp", "starlette", "uvicorn", "uvloop"),
    "models": ("aiohttp", "ray", "starlette"),
    "testing": ("jsonschema_rs",),
    "worker": ("celery", "jsonschema_rs", "psutil", "redis", "uvloop"),
}
_MODULES["stack"] = (*_MODULES["coordinator"], *_MODULES["gateway"], *_MODULES["worker"], "rattler")


def require_extra(extra: str, *, suggest: str | None = None) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise SetupError(
            f"This command needs more than the SDK. Install Toolrail with its `{suggest or extra}` "
            f'extra: in a checkout, pip install ".[{suggest or extra}]".'
        )


def required(flag: str, value: str | None) -> str:
    if not value:
        raise SetupError(f"Set TOOLRAIL_{flag.upper().replace('-', '_')}, or pass --{flag}.")
    return value


def prepare_process(*, for_a_person: bool = False) -> None:
    """For a person, only trouble is logged, as text. Otherwise the log is lines of JSON."""
    import resource

    from toolrail.logs import JsonFormatter

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if os.getenv("TOOLRAIL_LOG_FORMAT", "text" if for_a_person else "json") != "text":
        logging.root.handlers[0].setFormatter(JsonFormatter())
    level = os.getenv("TOOLRAIL_LOG_LEVEL", "warning" if for_a_person else "info").upper()
    if level not in logging.getLevelNamesMapping():
        raise SetupError("TOOLRAIL_LOG_LEVEL must be debug, info, warning or error.")
    for suffix in ("", "_coordinator", "_gateway", "_models", "_worker"):
        logging.getLogger(f"toolrail{suffix}").setLevel(level)
    # Each run under way has a connection to the model, and the usual limit is 1,024 files.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    # Until a service can drain, SIGTERM is Ctrl-C. As a container's PID 1 it would be ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def run_service(service: Coroutine[Any, Any, T], *, for_a_person: bool = False) -> T:
    import uvloop

    try:
        prepare_process(for_a_person=for_a_person)
    except SetupError:
        service.close()
        raise
    gc.freeze()
    gc.set_threshold(20_000)  # most of what a step allocates is freed by then, with no collection
    return uvloop.run(service)
