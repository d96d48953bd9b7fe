"""The asyncio client of the coordinator."""

import copy
import json
from collections import OrderedDict
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Self, TypedDict, Unpack, cast

from toolrail import batches, trials
from toolrail.abridged import read_into, restore_calls, restore_events, restore_runs
from toolrail.connection import Channels, Connection
from toolrail.errors import RequestError
from toolrail.files import File
from toolrail.requesting import check_text, fork_request, import_requests, start_request
from toolrail.retention import purge_request
from toolrail.stats import feedback_request, stats_request
from toolrail.tls import Tls
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1 import key_pb2 as keys
from toolrail.v1 import quota_pb2 as quotas
from toolrail.v1.catalog_view_pb2 import (
    GetCatalogRequest,
    GetCatalogResponse,
    ListWaitingRunsRequest,
    ToolContract,
    WaitingRun,
)
from toolrail.v1.event_pb2 import RUN_STATUS_RUNNING, ApprovalDecided, CallResolved, Event
from toolrail.v1.file_pb2 import DownloadFileRequest
from toolrail.v1.retention_pb2 import Deleted, DeleteSessionRequest, EraseUserRequest
from toolrail.v1.stats_pb2 import GetStatsResponse
from toolrail.v1.what_if_pb2 import (
    ReplayWhatIfRequest,
    ReplayWhatIfResponse,
    TryCaseRequest,
    TryCaseResponse,
)
from toolrail.views import Call, Run, RunStatus, Session

_REMEMBERED_CALLS = 100_000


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


class AsyncClient:
    """Starts, follows and reads runs. A refusal raises `RequestError`.

    Args:
        address: A coordinator's `host:port`, or several. The default is TOOLRAIL_ADDRESS, then
            127.0.0.1:50051.
        api_key: The default is TOOLRAIL_API_KEY.
        patience: Seconds to keep trying while no coordinator answers.
        tls: The default is from TOOLRAIL_TLS_*, and then TLS only for a `tls://host:port`.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        api_key: str | None = None,
        patience: float = 60,
        tls: Tls | None = None,
    ) -> None:
        self._connection = Connection(Channels(address, tls), api_key, patience)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    def for_user(self, user: str) -> Self:
        """A client whose every request is made for this end user. It needs no closing.

        The sessions that it starts are theirs, and anyone else's looks as if it did not exist.
        """
        narrowed = copy.copy(self)
        narrowed._connection = self._connection.for_user(user)
        return narrowed

    async def run(self, agent: str, input: str, **options: Unpack[StartOptions]) -> Run:
        """Start a run, and wait until it ends or is waiting for a person."""
        started = await self._start(agent, input, **options)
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
        started = await self._start(agent, input, **options)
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
        return await self._execute(batches.execute_request(calls, **options))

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

    async def get_call(self, session_id: str, number: int) -> Call:
        """One call as it stands, without fetching the session's other results."""
        call = api.CallView()
        await read_into(self._connection, session_id, "calls", {number: call})
        return Call(call)

    async def download(self, session_id: str, file_id: str) -> File:
        """One of a session's files, by the reference that the model saw."""
        check_text(session_id=session_id, file_id=file_id)
        request = DownloadFileRequest(session_id=session_id, file_id=file_id)
        parts = await self._connection.gather("DownloadFile", request)
        info = parts[0].file
        return File(b"".join(each.chunk for each in parts), info.media_type, info.name)

    async def watch(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Event]:
        """The events after number `after`, with no gap and no repeat, until no run is running.

        Between them come `text_delta` and `call_progress` events, numbered 0. With `follow` it
        stays for later runs.
        """
        shown = (0, 0)  # the reply whose deltas were last yielded, and how much of it

        def request() -> api.WatchSessionRequest:
            return api.WatchSessionRequest(session_id=session_id, after=after, follow=follow)

        async for response in self._connection.stream("WatchSession", request):
            await restore_events(self._connection, session_id, response)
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

    async def approve(self, call: Call, *, by: str, reason: str = "") -> None:
        """Let one of `run.pending` run."""
        await self._decide(call, True, by=by, reason=reason)

    async def deny(self, call: Call, *, by: str, reason: str = "") -> None:
        """Refuse one of `run.pending`. The model reads the reason."""
        await self._decide(call, False, by=by, reason=reason)

    async def answer(self, call: Call, answer: str, *, by: str = "user") -> None:
        """Answer one of `run.pending` that is a question."""
        await self._decide(call, True, by=by, answer=answer)

    async def list_pending(self, *, agent: str | None = None) -> AsyncGenerator[Call]:
        """The calls that wait for a person now, oldest session first."""
        async for call in self._pending(api.WatchApprovalsRequest(agent=agent)):
            yield call

    async def watch_pending(self, *, agent: str | None = None) -> AsyncGenerator[Call]:
        """The calls that wait for a person now, and then each new one, for ever."""
        async for call in self._pending(api.WatchApprovalsRequest(agent=agent, follow=True)):
            yield call

    async def resolve(self, call: Call, *, applied: bool, by: str, note: str = "") -> None:
        """Record whether a write whose outcome was unknown took effect. The model is told."""
        check_text(by=by, note=note)
        resolution = CallResolved(call=call.number, applied=applied, by=by, note=note)
        request = api.ResolveCallRequest(session_id=call.session_id, resolution=resolution)
        await self._connection.call("ResolveCall", request)

    async def record_feedback(
        self,
        call: Call | tuple[str, int],
        *,
        right_tool: bool,
        by: str,
        expected_tool: str = "",
        note: str = "",
    ) -> None:
        """Record whether a call, or a session's id and a call's number, was of the right tool.

        It replaces any earlier verdict on the call. The model never sees it.
        """
        request = feedback_request(call, right_tool, by=by, expected_tool=expected_tool, note=note)
        await self._connection.call("RecordFeedback", request)

    async def get_stats(
        self,
        *,
        since: datetime | timedelta | None = None,
        until: datetime | None = None,
        agent: str | None = None,
        tool: str | None = None,
    ) -> GetStatsResponse:
        """Figures and hints for the runs that began in a window: by default, the last day."""
        request = stats_request(since, until, agent or "", tool or "")
        return cast(GetStatsResponse, await self._connection.call("GetStats", request))

    async def get_session(self, session_id: str) -> Session:
        request = api.GetSessionRequest(session_id=session_id)
        response = await self._connection.call("GetSession", request)
        await restore_runs(self._connection, response.runs)
        return Session(response)

    async def get_memory(self, session_id: str, at: int | None = None) -> dict[str, Any]:
        """Working memory as it stands, or as it stood just after the event numbered `at`."""
        request = api.GetMemoryRequest(session_id=session_id, at=at)
        memory = (await self._connection.call("GetMemory", request)).memory
        return {key: json.loads(memory[key]) for key in sorted(memory)}

    async def events(self, session_id: str, *, after: int = 0) -> list[Event]:
        """The log as it stands, without waiting for more."""
        events: list[Event] = []
        request = api.ListEventsRequest(session_id=session_id, after=after)
        while (page := await self._connection.call("ListEvents", request)).events:
            await restore_events(self._connection, session_id, page)
            events += page.events
            request.after = events[-1].number
        return events

    async def list_sessions(
        self,
        *,
        agent: str | None = None,
        status: str | None = None,
        user: str | None = None,
        page_size: int = 100,
    ) -> AsyncGenerator[api.SessionSummary]:
        """Sessions, newest first, fetched a page at a time."""
        check_text(agent=agent or "", user=user or "")
        stands = RunStatus(status).proto if status else None
        request = api.ListSessionsRequest(
            agent=agent, status=stands, user=user, page_size=page_size
        )
        async for page in self._pages("ListSessions", request):
            for session in page.sessions:
                yield session

    async def get_catalog(self, *, with_findings: bool = False) -> GetCatalogResponse:
        """The published apps and their live workers, and the current tools and agents."""
        request = GetCatalogRequest(with_findings=with_findings)
        return cast(GetCatalogResponse, await self._connection.call("GetCatalog", request))

    async def list_waiting_runs(self, contracts: Mapping[str, str]) -> AsyncGenerator[WaitingRun]:
        """The waiting runs that have pinned any of the contracts, which map to tools' names."""
        tools = [ToolContract(contract=key, name=name) for key, name in contracts.items()]
        async for page in self._pages("ListWaitingRuns", ListWaitingRunsRequest(tools=tools)):
            for run in page.runs:
                yield run

    async def list_failed_calls(
        self, *, error: str | None = None, page_size: int = 100
    ) -> AsyncGenerator[Call]:
        """Calls that failed, or only those with this code, newest session first."""
        request = api.ListFailedCallsRequest(error=error, page_size=page_size)
        async for page in self._pages("ListFailedCalls", request):
            await restore_calls(self._connection, page.calls)
            for call in page.calls:
                yield Call(call)

    async def replay(self, session_id: str) -> api.ReplaySessionResponse:
        """Replay a session from its log. It is exact if `divergence` is empty."""
        request = api.ReplaySessionRequest(session_id=session_id)
        response = await self._connection.call("ReplaySession", request)
        return cast(api.ReplaySessionResponse, response)

    async def get_request(self, session_id: str, step: int) -> dict[str, Any]:
        """The request that the model got for a step, counted through the session from 1."""
        request = api.GetRequestRequest(session_id=session_id, step=step)
        return cast(
            dict[str, Any], json.loads(await self._connection.download("GetRequest", request))
        )

    async def what_if(
        self,
        session_id: str,
        *,
        ask: trials.Ask | None = None,
        ignore_wording: bool = False,
        stop_early: bool = False,
        **changes: Unpack[trials.Changes],
    ) -> ReplayWhatIfResponse:
        """Run a session's inputs again against its recorded results, and compare. No write runs.

        Args:
            session_id: The session. It is left as it is.
            ask: For which steps the model is asked. The default is "changed" if the agent, its
                instructions or its schemas are given and no model is, and otherwise "always".
            ignore_wording: Compare only the calls, and not answers in prose.
            stop_early: Stop at the first divergence.
            as_agent: Another published agent's name, or an `Agent` that needs no worker.
            app: An app that stands in for the published one by its name.
            model: Another of the coordinator's models.
            instructions: Other instructions.
            schemas: By tool name, another JSON Schema for its arguments.
            live_reads: Run a read on a worker if it has no recorded result.
            context: Values for those reads.
        """
        request = ReplayWhatIfRequest(
            session_id=session_id,
            variation=trials.variation(**changes),
            asking=trials.asking(ask),
            ignore_wording=ignore_wording,
            stop_early=stop_early,
        )
        whole = ReplayWhatIfResponse()
        for part in await self._connection.gather("ReplayWhatIf", request):
            whole.MergeFrom(part)
        return whole

    async def try_case(
        self,
        agent: str,
        input: str,
        expect: Sequence[str | Mapping[str, Any]],
        *,
        answer: str = "",
        user: str = "",
        **changes: Unpack[trials.Changes],
    ) -> TryCaseResponse:
        """Check the calls that an input leads to. Nothing is stored, and no write runs.

        Each of `expect` is a tool's name, or has `name`, and perhaps `arguments` that the call must
        have and the `result` that it gives. The answer must hold `answer`.
        """
        case = trials.case(agent, input, expect, answer, user)
        request = TryCaseRequest(case=case, variation=trials.variation(**changes))
        return cast(TryCaseResponse, await self._connection.call("TryCase", request))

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

    async def export_session(
        self, session_id: str, *, format: Literal["toolrail", "openai"] = "toolrail"
    ) -> bytes:
        """JSON Lines: the whole log with its sub-agents', or one line with an OpenAI transcript."""
        if format not in ("toolrail", "openai"):
            raise RequestError("INVALID_ARGUMENT", '`format` must be "toolrail" or "openai".')
        request = api.ExportSessionRequest(session_id=session_id, as_transcript=format == "openai")
        return await self._connection.download("ExportSession", request)

    async def import_sessions(self, data: bytes, *, agent: str = "imported") -> list[str]:
        """Store the sessions of a file in either format, and give their ids. None of them runs.

        `agent` is the one that may go on with transcripts.
        """
        parts = import_requests(data, agent)
        return list((await self._connection.call("ImportSessions", parts)).session_ids)

    async def create_key(
        self, *roles: str, tenant: str = "", name: str = ""
    ) -> keys.CreateKeyResponse:
        """Make an API key, by default for our own tenant. Its `secret` cannot be had again."""
        check_text(roles=" ".join(roles), tenant=tenant, name=name)
        request = keys.CreateKeyRequest(roles=roles, tenant=tenant, name=name)
        return cast(keys.CreateKeyResponse, await self._connection.call("CreateKey", request))

    async def list_keys(self, *, tenant: str = "") -> AsyncGenerator[keys.Key]:
        """The keys that ours manages, revoked or not."""
        check_text(tenant=tenant)
        async for page in self._pages("ListKeys", keys.ListKeysRequest(tenant=tenant)):
            for key in page.keys:
                yield key

    async def revoke_key(self, key_id: str) -> keys.Key:
        """Revoke a key for good, and end the requests that it has open."""
        check_text(key_id=key_id)
        response = await self._connection.call("RevokeKey", keys.RevokeKeyRequest(id=key_id))
        return cast(keys.Key, response.key)

    async def get_own_key(self) -> keys.Key:
        """The id, tenant and roles of this client's key."""
        response = await self._connection.call("GetOwnKey", keys.GetOwnKeyRequest())
        return cast(keys.Key, response.key)

    async def delete_session(self, session_id: str, *, dry_run: bool = False) -> Deleted:
        """Cancel a session, and delete it for good with its sub-agents'. Its forks stay."""
        check_text(session_id=session_id)
        request = DeleteSessionRequest(session_id=session_id, dry_run=dry_run)
        return cast(Deleted, (await self._connection.call("DeleteSession", request)).deleted)

    async def erase_user(self, user: str, *, dry_run: bool = False) -> Deleted:
        """`delete_session`, for every session that was started with this `user`."""
        check_text(user=user)
        request = EraseUserRequest(user=user, dry_run=dry_run)
        return cast(Deleted, (await self._connection.call("EraseUser", request)).deleted)

    async def purge_sessions(
        self, *, older_than: timedelta | datetime, dry_run: bool = False
    ) -> Deleted:
        """Delete the sessions whose last event is that old, unless they are running or waiting."""
        request = purge_request(older_than, dry_run)
        return cast(Deleted, (await self._connection.call("PurgeSessions", request)).deleted)

    async def get_quota(self, *, tenant: str = "") -> quotas.Quota:
        """A tenant's limits on runs and tokens, by default our own, and how much is in use."""
        check_text(tenant=tenant)
        response = await self._connection.call("GetQuota", quotas.GetQuotaRequest(tenant=tenant))
        return cast(quotas.Quota, response.quota)

    async def set_quota(
        self,
        *,
        tenant: str = "",
        runs: int | None = None,
        tokens: int | None = None,
        per: str = "",
        clear: bool = False,
    ) -> quotas.Quota:
        """Limit runs at once, and tokens `per` "day" or "month". `clear` removes the rest."""
        check_text(tenant=tenant, per=per)
        try:
            request = quotas.SetQuotaRequest(
                tenant=tenant, max_runs=runs, max_tokens=tokens, period=per, clear=clear
            )
        except (TypeError, ValueError):
            message = "`runs` and `tokens` are whole numbers, from 0 to what can be counted."
            raise RequestError("INVALID_ARGUMENT", message) from None
        return cast(quotas.Quota, (await self._connection.call("SetQuota", request)).quota)

    async def _start(
        self, agent: str, input: str, **options: Unpack[StartOptions]
    ) -> api.StartRunResponse:
        request = start_request(agent, input, **options)
        return cast(api.StartRunResponse, await self._connection.call("StartRun", request))

    async def _execute(self, request: api.ExecuteCallsRequest) -> batches.Batch:
        response = await self._connection.call("ExecuteCalls", request)
        await restore_runs(self._connection, [response.run])
        return batches.Batch(response.run, response.form)

    async def _get_run(self, request: api.GetRunRequest) -> Run:
        run = (await self._connection.call("GetRun", request)).run
        await restore_runs(self._connection, [run])
        return Run(run)

    async def _pending(self, request: api.WatchApprovalsRequest) -> AsyncGenerator[Call]:
        seen: OrderedDict[tuple[str, int], None] = OrderedDict()  # a new stream repeats them
        async for response in self._connection.stream("WatchApprovals", lambda: request):
            for call in map(Call, response.calls):
                if (key := (call.session_id, call.number)) not in seen:
                    seen[key] = None
                    if len(seen) > _REMEMBERED_CALLS:
                        seen.popitem(last=False)
                    yield call

    async def _decide(self, call: Call, approved: bool, **texts: Any) -> None:
        check_text(**texts)
        decision = ApprovalDecided(call=call.number, approved=approved, **texts)
        request = api.DecideApprovalRequest(session_id=call.session_id, decision=decision)
        await self._connection.call("DecideApproval", request)

    async def _pages(self, method: str, request: Any) -> AsyncGenerator[Any]:
        while True:
            page = await self._connection.call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
