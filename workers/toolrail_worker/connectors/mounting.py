"""Adding the tools of an app's connectors to the app."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

from toolrail.apps import Members
from toolrail.connectors import MCP, Connector, OpenAPI
from toolrail.errors import DefinitionError
from toolrail.v1.catalog_pb2 import Agent, App
from toolrail_worker.connectors.catalog import names_taken, replaced
from toolrail_worker.connectors.mounts import Mount


def mount_all(members: Members) -> list[Mount]:
    """Servers start side by side, in threads that have ended by the time that anything forks."""
    with ThreadPoolExecutor(len(members.connectors) or 1) as threads:
        mounts = list(threads.map(_mount, members.connectors))
    for mount in mounts:
        mount.agents = [
            n for n, each in members.agents.items() if mount.connector in each.connectors
        ]
    return mounts


def with_mounts(app: App, mounts: Sequence[Mount], stand_ins: Collection[str]) -> App:
    for mount in mounts:
        names = {tool.name for tool in mount.tools}
        for name in sorted(names.intersection(names_taken(app, mount.agents)) - {*stand_ins}):
            raise DefinitionError(
                f"The {mount.connector.label} has a tool named {name!r}, and so has the rest of "
                "the app. Give it a `prefix` of its own, or `exclude` the tool."
            )
        app = replaced(app, mount.agents, names, [tool.spec for tool in mount.tools])
        app.servers_without_tools += not names
    for agent in app.agents:
        own = [mount for mount in mounts if agent.name in mount.agents]
        choices = ("", "none", "required", "ask_user", "finish")
        if own and agent.tool_choice not in choices and not _may_have(agent):
            own[0].refuse(
                f"has no {agent.tool_choice!r}, the `tool_choice` of agent {agent.name!r}"
            )
    return app


def _may_have(agent: Agent) -> bool:
    choice = agent.tool_choice
    return any(
        choice.startswith(each[:-1])
        if each.endswith(".*")
        else choice == each.removeprefix("agent:")
        for each in agent.tools
    )


def _mount(connector: Connector) -> Mount:
    """An app pays for the imports of only the kinds that it uses."""
    if not all(map(find_spec, ("aiohttp", "mcp", "yaml"))):
        raise DefinitionError(f"The {connector.label} needs Toolrail's `worker` extra. Install it.")
    if isinstance(connector, OpenAPI):
        from toolrail_worker.connectors.openapi.api import Api

        return Api(connector)
    assert isinstance(connector, MCP)
    from toolrail_worker.connectors.mcp.server import Server

    return Server.listed(connector)
