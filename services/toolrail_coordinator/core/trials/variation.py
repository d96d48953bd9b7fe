"""The catalog as it would be with another app, model, instructions or schemas."""

from functools import lru_cache

from toolrail.v1.catalog_pb2 import App
from toolrail.v1.what_if_pb2 import Variation
from toolrail_coordinator.core.catalog import Catalog, CatalogError, check_app

_NO_WORKER_HAS_IT = "varied"


def vary(published: Catalog, variation: Variation, agent: str) -> Catalog:
    """Raises `CatalogError` if the agent could not run in it."""
    changes = Variation()
    changes.CopyFrom(variation)
    changes.ClearField("context")  # its secrets must not outlast the trial
    return _vary(published, changes.SerializeToString(deterministic=True), agent)


@lru_cache(maxsize=16)  # an evaluation tries the same on every session
def _vary(published: Catalog, serialized: bytes, agent: str) -> Catalog:
    variation = Variation.FromString(serialized)
    check_app(variation.app)
    catalog = published.with_app(variation.app) if variation.HasField("app") else published
    toolbox = catalog.toolbox(agent)

    changes = App(name="the variation", agents=[toolbox.agent])
    tried = changes.agents[0]
    tried.model = variation.model or tried.model
    tried.fallback_model = ""  # its replies would pass for those of the model on trial
    if variation.HasField("instructions"):
        tried.instructions = variation.instructions
    tools = {tool.name: tool for tool, _ in catalog.tools()} if variation.schemas else {}
    for name, schema in variation.schemas.items():
        # It may be only another agent's, since `eval` tries one change on the sessions of all.
        if not (tool := tools.get(name)):
            raise CatalogError(f"There is no tool {name[:100]!r} to give a schema.")
        changes.tools.append(tool)
        changes.tools[-1].parameters, changes.tools[-1].contract = schema, _NO_WORKER_HAS_IT
    check_app(changes)
    return catalog.with_app(changes)
