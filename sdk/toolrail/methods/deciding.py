"""What people do: approve, deny, answer, and resolve a write in doubt."""

from collections import OrderedDict
from collections.abc import AsyncGenerator
from typing import Any

from toolrail.methods.connected import Connected
from toolrail.requesting import check_text
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.event_pb2 import ApprovalDecided, CallResolved
from toolrail.views import Call

_REMEMBERED_CALLS = 100_000


class Deciding(Connected):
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
