"""A session of one agent, in the test's own process."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from toolrail.agents import Agent
from toolrail.apps import Members
from toolrail.errors import DefinitionError, ToolrailError
from toolrail.files import File
from toolrail.requesting import run_started, start_request
from toolrail.resources import Resource, checked_resources
from toolrail.testing.attempts import LocalWorker
from toolrail.testing.fleet import LocalFleet
from toolrail.testing.model import Replies, Request
from toolrail.testing.pump import Pump
from toolrail.testing.resources import Blocking, LocalResources
from toolrail.tools import Tool
from toolrail.v1 import event_pb2 as pb
from toolrail.views import Call, Run
from toolrail_coordinator.core.catalog import Catalog, CatalogError, check_app
from toolrail_coordinator.core.commands import is_news
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.views import run_view
from toolrail_coordinator.store.ids import new_id
from toolrail_worker.runner.app import app_of


class Setting(TypedDict, total=False):
    """The keywords that `LocalSession` and `call_tool` share. `LocalSession` explains them."""

    user: str | None
    context: Mapping[str, Any] | None
    memory: Mapping[str, Any] | None
    resources: Mapping[Resource[Any], Any] | None
    raise_errors: bool


class RunOptions(TypedDict, total=False):
    """As for a client's `run`."""

    instructions: str | None
    tools: Sequence[str] | None
    interrupt: bool


class _Local:
    """All that the two kinds of session share."""

    def __init__(
        self,
        agent: Agent,
        stand_ins: Iterable[Tool[..., Any] | Agent],
        blocking: Blocking,
        *,
        user: str | None = None,
        context: Mapping[str, Any] | None = None,
        memory: Mapping[str, Any] | None = None,
        resources: Mapping[Resource[Any], Any] | None = None,
        raise_errors: bool = True,
    ) -> None:
        if not isinstance(agent, Agent):
            raise DefinitionError(f"{agent!r} is not an Agent. To test one tool, use call_tool.")
        checked_resources("the test", list(resources or ()))
        members, others = Members(f"Agent {agent.name!r}", [agent]), Members("`tools`", stand_ins)
        members.tools |= others.tools
        members.agents |= others.agents
        app = app_of("test", members, stand_ins=others.tools)

        self.id = new_id()
        self.progress: list[pb.CallProgress] = []
        """All that its tools and its sub-agents' have given `ctx.progress`."""
        opened = LocalResources(app.tools.values(), resources or {}, blocking)
        self._worker = LocalWorker(app, opened, blocking, raise_errors)
        self._worker.on_progress = self.progress.append
        self._fleet = LocalFleet(_catalog_of(self._worker, agent), self._worker)
        self._agent, self._user, self._context, self._seed = agent, user, context, memory

    @property
    def requests(self) -> list[Request]:
        """What the model was sent at each step, with the agent's name as its `model`."""
        return [json.loads(each) for each in self._fleet.model.bodies]

    @property
    def memory(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self._session.memory().items()}

    @property
    def events(self) -> list[pb.Event]:
        return list(self._fleet[self.id].log.recent)

    def download(self, file_id: str) -> File:
        if not (info := self._session.files.get(file_id)):
            raise ToolrailError(f"The session has no file {file_id!r}.")
        return File(self._worker.contents[info.sha256], info.media_type, info.name)

    @property
    def _session(self) -> Session:
        if self.id not in self._fleet:
            raise ToolrailError("The session has had no run yet.")
        return self._fleet[self.id].session

    async def _run(self, input: str, replies: Replies, options: RunOptions) -> Run:
        name, seed, self._seed = self._agent.name, self._seed, None
        request = start_request(
            name, input, user=self._user, context=self._context, memory=seed, **options
        )
        started = run_started(request, new_id(), list(self._context or ()))
        self._fleet.model.give(replies)
        if self.id in self._fleet:
            queued = pb.InputQueued(input=started, interrupts=request.interrupt)
            self._fleet.post(self.id, pb.Event(input_queued=queued), request.context)
        else:
            self._fleet.start(self.id, pb.Event(run_started=started), request.context)
        return await self._rest()

    async def _decide(self, call: Call, approved: bool, **texts: Any) -> Run:
        decided = pb.ApprovalDecided(call=call.number, approved=approved, by="the test", **texts)
        command, session = pb.Event(approval_decided=decided), self._fleet[call.session_id].session
        if not is_news(session, command, time.time()):
            raise ToolrailError(f"Call {call.number} does not wait for a person.")
        if approved and call.is_question != bool(decided.answer):
            verb = "answer" if call.is_question else "approve"
            raise ToolrailError(f"Call {call.number} waits for `{verb}` or `deny`.")
        self._fleet.post(call.session_id, command)
        return await self._rest()

    async def _cancel(self) -> Run:
        cancel = pb.CancelRequested(run_id=self._session.run.id)
        self._fleet.model.give([])
        self._fleet.post(self.id, pb.Event(cancel_requested=cancel))
        return await self._rest()

    async def _rest(self) -> Run:
        await self._fleet.rest()
        run = self._session.run
        if run.has_ended:
            self._fleet.model.check_all_were_taken(run.reason)
        return Run(run_view(self._session, run))

    async def _close(self, *, after_error: bool) -> None:
        try:
            if after_error and self.id in self._fleet:
                await self._cancel()  # so that an `on_cancel` hook stops what a call had started
        finally:
            await self._fleet.stop()
            await self._worker.resources.close()


class LocalSession(_Local):
    """Runs an agent against a scripted model. Each method returns when the run ends or waits.

    Args:
        agent: The agent.
        tools: Tools and agents that it names by a string, or that stand in for its own by name.
        user: As for a client's `run`.
        context: Likewise, for every run.
        memory: Likewise, for the first run.
        resources: Values for resources, which are then not opened.
        raise_errors: Whether an exception other than `ToolError` fails the test. If not, the
            model reads `tool_failed`, as it would in production.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        tools: Iterable[Tool[..., Any] | Agent] = (),
        **setting: Unpack[Setting],
    ) -> None:
        self._pump = Pump()
        super().__init__(agent, tools, self._pump.blocking, **setting)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self._pump.run(self._close(after_error=bool(kind)))
        finally:
            self._pump.close()

    def run(self, input: str, replies: Replies, **options: Unpack[RunOptions]) -> Run:
        """`replies` has one item for each step, or is a function from a request to its reply."""
        return self._pump.run(self._run(input, replies, options))

    def approve(self, call: Call) -> Run:
        return self._pump.run(self._decide(call, True))

    def deny(self, call: Call, reason: str = "") -> Run:
        return self._pump.run(self._decide(call, False, reason=reason))

    def answer(self, call: Call, answer: str) -> Run:
        return self._pump.run(self._decide(call, True, answer=answer))

    def cancel(self) -> Run:
        return self._pump.run(self._cancel())


class AsyncLocalSession(_Local):
    """`LocalSession` on the running event loop, which a tool that is not async then blocks."""

    def __init__(
        self,
        agent: Agent,
        *,
        tools: Iterable[Tool[..., Any] | Agent] = (),
        **setting: Unpack[Setting],
    ) -> None:
        super().__init__(agent, tools, _at_once, **setting)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._close(after_error=bool(kind))

    async def run(self, input: str, replies: Replies, **options: Unpack[RunOptions]) -> Run:
        return await self._run(input, replies, options)

    async def approve(self, call: Call) -> Run:
        return await self._decide(call, True)

    async def deny(self, call: Call, reason: str = "") -> Run:
        return await self._decide(call, False, reason=reason)

    async def answer(self, call: Call, answer: str) -> Run:
        return await self._decide(call, True, answer=answer)

    async def cancel(self) -> Run:
        """Another task may be awaiting the run."""
        return await self._cancel()


async def _at_once(function: Callable[[], Any]) -> Any:
    return function()


def _catalog_of(worker: LocalWorker, agent: Agent) -> Catalog:
    try:
        check_app(worker.app.spec)
        catalog = Catalog().with_app(worker.app.spec)
        for each in worker.app.spec.agents:
            catalog.toolbox(each.name)
    except CatalogError as error:
        cause, is_missing, _ = str(error).partition(", which no worker")
        advice = ", which is another app's. Give it, or a stand-in, in `tools`."
        raise DefinitionError(cause + advice * bool(is_missing)) from error
    return catalog
