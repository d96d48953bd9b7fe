"""The private stack, served on a port until it is stopped."""

import os
import shlex

from toolrail.v1.catalog_pb2 import App
from toolrail_cli.inspecting import inspect_app
from toolrail_cli.stack.whole import Plan, Servers, start_servers, start_services
from toolrail_cli.startup import run_service
from toolrail_cli.terminal import out
from toolrail_coordinator.api.server import check_port
from toolrail_coordinator.coordinator import serve_until_stopped

_HOST = "127.0.0.1"


def serve_dev(plan: Plan, port: int, drain_seconds: float) -> None:
    check_port(_HOST, port)
    app = inspect_app(plan.app)
    with start_servers(plan) as servers:

        async def serve() -> None:
            async with start_services(plan, servers) as coordinator:
                await serve_until_stopped(
                    coordinator,
                    f"{_HOST}:{port}",
                    drain_seconds,
                    lambda: _greet(app, servers, port),
                )

        run_service(serve(), for_a_person=True)


def _greet(app: App, servers: Servers, port: int) -> None:
    agents = ", ".join(agent.name for agent in app.agents) or "no agents"
    out.print(f"Serving {agents} on {_HOST}:{port}. Ctrl-C stops it.", style="bold")
    out.print(f"  export TOOLRAIL_ADDRESS={_HOST}:{port}")
    if not os.getenv("TOOLRAIL_API_KEY"):
        key_file = shlex.quote(str(servers.data.api_key_file))
        out.print(f"  export TOOLRAIL_API_KEY=$(cat {key_file})")
