"""Starting runs and batches, following them, and cancelling them."""

import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, TypedDict, Unpack, cast

from toolrail import batches
from toolrail.abridged import restore_events, restore_runs
from toolrail.methods.connected import Connected
from toolrail.requesting import fork_request, start_request
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.event_pb2 import RUN_STATUS_RUNNING, Event
from toolrail.views import Call, Run, RunStatus

_MOST_WAITING_BYTES = 2**16
"""A coordinator holds a request in memory until it has answered."""


class StartOptions(TypedDict, total=False):
    """The keywords that `start` and `run` share. `start` says what each means."""

    session_id: str | None
    user: str | None
    instructions: str | None
    context: Mapping[str, Any] | None
    memory: Mapping[str, Any] | None
    tools: Sequence[str] | None
    request_id: str | None
    interrupt: bool


class Running(Connected):
    async def run(self, agent: str, input: str, **options: Unpack[StartOptions]) -> Run:
        """Start a run, and wait until it ends or is waiting for a person."""
        request = start_request(agent, input, **options)
        # Other requests have little patience until one has been answered, so the first is brief.
        request.wait = self._connection.has_answered and request.ByteSize() <= _MOST_WAITING_BYTES
        started = await self._start(request)
        if started.HasField("run"):
            return await self._whole(started.run)
        return await self.wait(started.session_id, run_id=started.run_id)

    async def start(self, agent: str, input: str, **options: Unpack[StartOptions]) -> Run:
        """Start a run, and return as soon as it is committed.

        If the session has a run under way, the input joins that one, which is returned.

        Args:
            agent: The agent's name.
            input: The user's message.
            session_id: The session to continue. The default is a new one.
            user: Whom the session is for. Tools read it as `ctx.user`.
            instructions: Added to the agent's for this run, such as today's date.
            context: JSON values that this run's tools read as `ctx.values`.
            memory: JSON values to put in working memory. Other keys stay as they are.
            tools: Those of the agent's tools that this run may use: names, or namespaces such as
                "github.*". The default is all, and an empty list is none.
            request_id: An id of yours. Starting with it again returns the first run.
            interrupt: Cut short the step under way, and withdraw what is pending.
        """
        started = await self._start(start_request(agent, input, **options))
        if started.repeated or started.joined:
            return await self.get_run(started.session_id, run_id=started.run_id)
        return Run(
            api.RunView(
                id=started.run_id,
                session_id=started.session_id,
                status=RUN_STATUS_RUNNING,
                input=input,
            )
        )

    async def list_tools(
        self,
        form: batches.FormName = "openai",
        *,
        agent: str | None = None,
        tools: Sequence[str] | None = None,
    ) -> list[Any]:
        """Definitions to give a model's API as its `tools`. `execute` takes the same scope."""
        response = await self._connection.call(
            "ListTools", batches.list_request(form, agent, tools)
        )
        return cast(list[Any], json.loads(response.definitions))

    async def execute(
        self, calls: object, **options: Unpack[batches.ExecuteOptions]
    ) -> batches.Batch:
        """Run the calls that your own loop's model made, until they end or wait for a person.

        Args:
            calls: An OpenAI or Anthropic response or message, or its calls: objects or dicts.
            agent: They may call this agent's tools.
            tools: Or these: names, namespaces such as "github.*", "*", or "agent:NAME".
            conversation: A name of yours. One user's batches under one name share a session.
            session_id: Instead of that, the session of an earlier batch.
            user: Whom the session is for. Tools read it as `ctx.user`.
            context: JSON values that the tools read as `ctx.values`.
            request_id: An id of yours. Sending the calls with it again gives the first results.
            wait_for_people: Return only once every call has its result.
        """
        batch = await self._execute(batches.execute_request(calls, **options))
        if batch.status == RunStatus.RUNNING:  # its coordinator went after accepting it
            return await self.finish(batch, wait_for_people=options.get("wait_for_people", False))
        return batch

    async def finish(self, batch: batches.Batch, *, wait_for_people: bool = False) -> batches.Batch:
        """Go on with a batch that was waiting, until it ends or waits for a person again."""
        request = api.GetRunRequest(
            session_id=batch.session_id, run_id=batch.id, wait=True, wait_for_people=wait_for_people
        )
        return batches.Batch((await self._get_run(request)).proto, batch.form)

    async def wait(self, session_id: str, *, run_id: str | None = None) -> Run:
        """Wait until a run (by default the latest) ends or is waiting for a person."""
        request = api.GetRunRequest(session_id=session_id, run_id=run_id, wait=True)
        return await self._get_run(request)

    async def get_run(self, session_id: str, *, run_id: str | None = None) -> Run:
        """A run (by default the latest) as it stands."""
        request = api.GetRunRequest(session_id=session_id, run_id=run_id)
        return await self._get_run(request)

    async def watch(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Event]:
        """The events after number `after`, with no gap and no repeat, until no run is running.

        Between them come `text_delta` and `call_progress` events, numbered 0. With `follow` it
        stays for later runs.
        """
        async for page in self._watch(session_id, after, follow):
            for event in page:
                yield event

    async def cancel(self, target: Run | Call | str) -> Run:
        """Cancel a run, a session's latest run, or one call.

        For a run it returns once the work has stopped. A run goes on without a cancelled call.
        """
        request = api.CancelRunRequest(
            session_id=target if isinstance(target, str) else target.session_id,
            run_id=target.id if isinstance(target, Run) else None,
            call=target.number if isinstance(target, Call) else None,
        )
        run_id = (await self._connection.call("CancelRun", request)).run_id
        fetch = self.get_run if request.call else self.wait
        return await fetch(request.session_id, run_id=run_id)

    async def fork(
        self,
        session_id: str,
        *,
        at: int,
        input: str = "",
        result: tuple[int, str] | None = None,
        context: Mapping[str, Any] | None = None,
        request_id: str | None = None,
    ) -> Run:
        """Go on from a step in a new, live session, and return as soon as that is committed.

        Args:
            session_id: The session to copy. It is left as it is.
            at: How many of its steps to keep.
            input: New input. It replaces any that has had no reply by then.
            result: The number of a call of the last step kept, and what it gives instead.
            context: Values for the fork's tools. It inherits none.
            request_id: An id of yours. Forking with it again returns the first fork.
        """
        request = fork_request(session_id, at, input, result, context, request_id)
        return await self.get_run((await self._connection.call("ForkSession", request)).session_id)

    async def _start(self, request: api.StartRunRequest) -> api.StartRunResponse:
        return cast(api.StartRunResponse, await self._connection.call("StartRun", request))

    async def _watch(
        self, session_id: str, after: int, follow: bool
    ) -> AsyncGenerator[list[Event]]:
        shown = (0, 0)  # the reply whose deltas were last yielded, and how much of it

        def request() -> api.WatchSessionRequest:
            return api.WatchSessionRequest(session_id=session_id, after=after, follow=follow)

        async for response in self._connection.stream("WatchSession", request):
            await restore_events(self._connection, session_id, response)
            page = []
            for event in response.events:
                if event.number:
                    after = event.number
                elif event.HasField("text_delta"):  # a new stream starts the reply's text again
                    delta = event.text_delta
                    if delta.request == shown[0]:
                        delta.text = delta.text[shown[1] - delta.offset :]
                        delta.offset = shown[1]
                    if not delta.text:
                        continue
                    shown = (delta.request, delta.offset + len(delta.text))
                page.append(event)
            yield page

    async def _execute(self, request: api.ExecuteCallsRequest) -> batches.Batch:
        response = await self._connection.call("ExecuteCalls", request)
        await restore_runs(self._connection, [response.run])
        return batches.Batch(response.run, response.form)

    async def _get_run(self, request: api.GetRunRequest) -> Run:
        return await self._whole((await self._connection.call("GetRun", request)).run)

    async def _whole(self, run: api.RunView) -> Run:
        await restore_runs(self._connection, [run])
        return Run(run)
