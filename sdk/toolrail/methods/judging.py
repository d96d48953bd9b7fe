"""Replays, what-ifs, cases, feedback and stats."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Unpack, cast

from toolrail import trials
from toolrail.methods.connected import Connected
from toolrail.stats import feedback_request, stats_request
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.stats_pb2 import GetStatsResponse
from toolrail.v1.what_if_pb2 import (
    ReplayWhatIfRequest,
    ReplayWhatIfResponse,
    TryCaseRequest,
    TryCaseResponse,
)
from toolrail.views import Call


class Judging(Connected):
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
