"""The models that agents can name."""

import asyncio
import logging
from collections.abc import Mapping

from toolrail.errors import SetupError
from toolrail.v1.catalog_pb2 import Agent
from toolrail_coordinator.core.replies import ModelError
from toolrail_coordinator.model.client import ModelClient
from toolrail_coordinator.settings import DEFAULT_MODEL, ModelSettings

logger = logging.getLogger(__name__)


class Models:
    def __init__(self, settings: Mapping[str, ModelSettings], secret: str) -> None:
        self._clients = {name: ModelClient(each, secret) for name, each in settings.items()}

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))

    async def connect(self) -> None:
        """One model is enough to start with: it may be the fallback for the others."""
        connecting = [client.connect() for client in self._clients.values()]
        errors = [
            each for each in await asyncio.gather(*connecting, return_exceptions=True) if each
        ]
        for error in errors:
            if len(errors) == len(self._clients) or not isinstance(error, SetupError):
                raise error
            logger.warning("%s", error)

    def why_unusable(self, agent: Agent) -> str | None:
        if not self._clients:
            return "This coordinator has no model, so it runs only tools. Set TOOLRAIL_MODEL_URL."
        for name in (agent.model or DEFAULT_MODEL, agent.fallback_model):
            if name and name not in self._clients:
                return (
                    f"Agent {agent.name!r} uses the model {name!r}, and this coordinator has only "
                    f"{', '.join(map(repr, self._clients))}. Add it to TOOLRAIL_MODELS."
                )
        return None

    async def get(self, name: str) -> ModelClient:
        if (client := self._clients.get(name or DEFAULT_MODEL)) is None:
            raise ModelError(f"This coordinator has no model named {name!r}.", transient=False)
        if not client.is_connected:
            try:
                await client.connect()
            except SetupError as error:
                raise ModelError(str(error), transient=True) from error
        return client
