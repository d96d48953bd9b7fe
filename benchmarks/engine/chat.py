"""A session that takes steps as a coordinator's does, with no store, workers or compaction."""

import json
import secrets
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from toolrail import Agent
from toolrail.payloads import to_json
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core import choice, results
from toolrail_coordinator.core.asking import diagnose
from toolrail_coordinator.core.budget import budget_for
from toolrail_coordinator.core.pinning import show
from toolrail_coordinator.core.replies import ModelError, Reply
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.validation import read_reply
from toolrail_coordinator.model.client import ModelClient
from toolrail_coordinator.settings import ModelSettings


@dataclass(frozen=True)
class Engine:
    settings: ModelSettings
    client: ModelClient
    tool_fields: dict[str, Any]
    """Added to each request that has a tool."""


@asynccontextmanager
async def open_client(settings: ModelSettings) -> AsyncIterator[ModelClient]:
    client = ModelClient(settings, secrets.token_hex())
    try:
        yield client
    finally:
        await client.close()


class Chat:
    """Without a tool, every reply is `max_tokens` long. Without a tenant, nothing is cached."""

    def __init__(
        self, engine: Engine, text: str, max_tokens: int, tool: Tool | None = None, tenant: str = ""
    ) -> None:
        self.session = Session(uuid.uuid4().hex)
        self.tenant = tenant or self.session.id
        self.request, self.reply = pb.ModelRequested(), Reply()
        self._client = engine.client
        self._fields = engine.tool_fields if tool else {"ignore_eos": True}
        tools = [tool] if tool else []
        agent = Agent(
            name="clerk",
            tools=[each.name for each in tools],
            tool_choice="required" if tool else "auto",
            max_tokens=max_tokens,
        )
        self._record(pb.Event(run_started=pb.RunStarted(input=text)))
        self._record(pb.Event(agent_pinned=show(agent.spec, tools, None)))

    async def step(self) -> pb.ModelReplied:
        """A `ModelError` is diagnosed and recorded, so that the next step can differ."""
        session, client = self.session, self._client
        budget = budget_for(session, client.context)
        settings = json.loads(client.settings_for(session, self.tenant, budget.reply))
        self.request = pb.ModelRequested(
            settings=to_json(settings | self._fields),
            constrained=bool(session.tools) and client.can_constrain and not session.grammar_failed,
            without_tools=not session.tools,
        )
        self._record(pb.Event(model_requested=self.request))
        self.reply = reply = Reply()
        try:
            await client.complete(session.prompt.body(self.request), session, "", reply)
        except ModelError as error:
            diagnose(session, budget, error.failed)
            self._record(pb.Event(model_failed=error.failed))
            raise
        replied = read_reply(session, reply)
        choice.enforce(session, replied)
        self._record(pb.Event(model_replied=replied))
        for call in session.run.step:
            returned = pb.Outcome(ending=pb.ENDING_RETURNED, result="Done.")
            self._record(results.without_running(call) or results.settle(call, returned))
        return replied

    @property
    def chunks(self) -> int:
        """Those of the latest reply that held text."""
        return len(self.reply.text.pieces) + len(self.reply.reasoning.pieces)

    def say(self, text: str) -> None:
        self._record(pb.Event(note_added=pb.NoteAdded(text=text)))

    def _record(self, event: pb.Event) -> None:
        event.number = self.session.head + 1
        self.session.apply(event)
