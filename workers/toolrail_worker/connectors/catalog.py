"""Putting a connector's tools in the app that a worker publishes."""

from collections.abc import Collection, Sequence

from toolrail.v1.catalog_pb2 import App, Tool


def names_taken(app: App, agents: Collection[str]) -> set[str]:
    """What a further tool of these agents cannot be called."""
    taken = {tool.name for tool in app.tools}
    for agent in (each for each in app.agents if each.name in agents):
        taken.update(each.removeprefix("agent:") for each in agent.tools if ":" in each)
        taken.update(["ask_user"] * agent.ask_user + ["finish"] * agent.finish_tool)
    return taken


def replaced(app: App, agents: Collection[str], old: Collection[str], new: Sequence[Tool]) -> App:
    """A copy in which the app and these agents have the new tools, and not those named `old`."""
    changed = App(name=app.name, agents=app.agents, servers_without_tools=app.servers_without_tools)
    changed.tools.extend([*(each for each in app.tools if each.name not in old), *new])
    for agent in (each for each in changed.agents if each.name in agents):
        names = [each for each in agent.tools if each not in old] + [tool.name for tool in new]
        agent.tools[:] = dict.fromkeys(names)
    return changed
