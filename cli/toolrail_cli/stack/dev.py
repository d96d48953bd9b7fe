"""The private stack, served on a port until it is stopped."""

import os
import shlex
import signal
import socket
import sys
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from toolrail.lifetime import listen, reserve
from toolrail.telemetry import exports
from toolrail_cli.inspecting import inspect_app
from toolrail_cli.stack.children import Child, child
from toolrail_cli.stack.reloading import Reloader
from toolrail_cli.stack.whole import Plan, Servers, start_servers, start_services
from toolrail_cli.stack.workers import Keeper
from toolrail_cli.startup import run_service
from toolrail_cli.terminal import out
from toolrail_coordinator.coordinator import serve_until_stopped
from toolrail_coordinator.core.id_spaces import DEFAULT_TENANT
from toolrail_coordinator.store.catalogs import Catalogs
from toolrail_gateway.settings import check_trace_url

_HOST = "127.0.0.1"
_WITHHELD = ("TOOLRAIL_API_KEY", "TOOLRAIL_WORKER_KEY", "TOOLRAIL_HOST", "TOOLRAIL_TLS_")


def serve_dev(
    plan: Plan,
    port: int,
    console_port: int,
    trace_url: str | None,
    drain_seconds: float,
    *,
    reload: bool,
) -> None:
    check_trace_url(trace_url)
    with ExitStack() as stack:
        with reserve(_HOST, port):  # held for a moment, so that the console is not given it
            console = stack.enter_context(listen(_HOST, console_port, "--console-port"))
        reserve(_HOST, port).close()  # unless it asked for that very one
        for app in () if reload else plan.apps:  # before the servers, which may take minutes
            inspect_app(app)
        servers = stack.enter_context(start_servers(plan))

        def on_ready(catalogs: Catalogs) -> None:
            # The gateway starts last, and a browser that comes sooner waits in the socket's queue.
            with console:
                stack.enter_context(_gateway(servers, console, trace_url))
                _greet(catalogs, servers, port, console.getsockname()[1])

        async def serve() -> None:
            async with start_services(plan, servers, Reloader if reload else Keeper) as coordinator:
                ready = partial(on_ready, coordinator.catalogs)
                await serve_until_stopped(coordinator, f"{_HOST}:{port}", drain_seconds, ready)

        run_service(serve(), for_a_person=True)


def _gateway(
    servers: Servers, listener: socket.socket, trace_url: str | None
) -> AbstractContextManager[Child]:
    environment = {
        "TOOLRAIL_LOG_LEVEL": "warning",
        "TOOLRAIL_LOG_FORMAT": "text",
        **{name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)},
        "TOOLRAIL_ADDRESS": f"unix:{servers.data.coordinator_socket}",
        "TOOLRAIL_GATEWAY_SECRET": servers.data.secret("gateway-secret"),
        "TOOLRAIL_TRACE_URL": trace_url or "",
    }
    descriptor = listener.fileno()
    argv = [sys.executable, "-P", "-m", "toolrail_cli", "gateway", f"--listener={descriptor}"]
    return child(
        "The gateway",
        argv,
        log=None,
        env=environment,
        # It keeps nothing but unsent spans, and its coordinator has gone by then.
        stop_signal=signal.SIGTERM if exports("traces") else signal.SIGKILL,
        stop_seconds=3,
        pass_fds=[descriptor],
    )


def _greet(catalogs: Catalogs, servers: Servers, port: int, console_port: int) -> None:
    current = catalogs.of(DEFAULT_TENANT).agents()
    agents = ", ".join(agent.name for agent, version in current if version.workers) or "no agents"
    out.print(f"Serving {agents} on {_HOST}:{port}. Ctrl-C stops it.", style="bold")
    out.print(f"  export TOOLRAIL_ADDRESS={_HOST}:{port}")
    if not os.getenv("TOOLRAIL_API_KEY"):
        key_file = shlex.quote(str(servers.data.api_key_file))
        out.print(f"  export TOOLRAIL_API_KEY=$(cat {key_file})")
    out.print(f"The console is at http://{_HOST}:{console_port}/ (log in with TOOLRAIL_API_KEY).")
