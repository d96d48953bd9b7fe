"""Keeping the agent and tools that a session has in view in step with the catalog."""

from collections.abc import Callable

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_SEARCH_TOOLS
from toolrail_coordinator.core import batches, built_ins, results
from toolrail_coordinator.core.budget import Budget
from toolrail_coordinator.core.catalog import Catalog, CatalogError
from toolrail_coordinator.core.pinning import rearranged
from toolrail_coordinator.core.replies import ModelError
from toolrail_coordinator.core.runs import Call
from toolrail_coordinator.core.scopes import Offer
from toolrail_coordinator.core.toolbox import Toolbox, is_too_wide
from toolrail_coordinator.patience import patiently
from toolrail_coordinator.store.log import Log

_CROWDED = 0.7
_THINNED = 0.5
"""Shares of the prompt's budget."""


class InView:
    def __init__(
        self, catalog: Callable[[], Catalog], log: Log, on_pinned: Callable[[], None]
    ) -> None:
        """`on_pinned` is told when the agent, and so its limits, may have changed."""
        self._catalog, self._log, self._on_pinned = catalog, log, on_pinned

    def pin(self) -> None:
        """A run keeps the agent and tools that it started with, while they have workers."""
        session, catalog = self._log.session, self._catalog()
        is_wide = is_too_wide(session)
        keeps = session.run.is_under_way and not self._has_lost_a_contract(catalog)
        if keeps and not is_wide:
            return
        try:
            pinned = catalog.toolbox(session.run.started.agent).pin(session)
        except CatalogError as error:
            if session.pinned and not is_wide:
                return
            raise ModelError(str(error), transient=True) from error
        self._show(rearranged(session.pinned, pinned) if keeps else pinned)

    async def take_batch(self) -> None:
        session = self._log.session
        try:
            offer = self._catalog().offer(session.run.started.batch.scope)
        except CatalogError:  # it has left the catalog since the batch was accepted
            offer = Offer([])
        if pinned := batches.pin(session, offer):
            self._log.append(pinned)
        self._log.append(await patiently(batches.reply, session, offer))

    def thin_out(self, budget: Budget) -> None:
        """Tools that can be searched for must leave the conversation room."""
        session = self._log.session
        if session.prompt.fixed_tokens < _CROWDED * budget.prompt:
            return
        can_search = any(tool.built_in == BUILT_IN_SEARCH_TOOLS for tool in session.tools.values())
        if can_search and (toolbox := self._toolbox()):
            self._show(rearranged(session.pinned, toolbox.pin(session, _THINNED * budget.prompt)))

    def name_for_reader(self) -> str:
        toolbox = self._toolbox()
        return built_ins.free_name(
            "read_result", toolbox.tools if toolbox else self._log.session.tools
        )

    def add(self, names: list[str]) -> bool:
        """Bring those of the agent's tools into view, and say whether that changed anything."""
        toolbox = self._toolbox()
        if added := toolbox and toolbox.add(self._log.session, names):
            self._log.append(added)
        return bool(added)

    def search(self, call: Call) -> None:
        toolbox = self._toolbox()
        self.add(found := toolbox.search(self._log.session, call) if toolbox else [])
        result = f"You can now call: {', '.join(found)}." if found else "No tool matches."
        self._log.append(results.settle(call, pb.Outcome(ending=pb.ENDING_RETURNED, result=result)))

    def _has_lost_a_contract(self, catalog: Catalog) -> bool:
        pinned = self._log.session.pinned or pb.AgentPinned()
        tools = [*pinned.tools, pinned.output_validator]
        return any(catalog.is_superseded(tool) for tool in tools if tool.contract)

    def _show(self, pinned: pb.AgentPinned) -> None:
        if pinned != self._log.session.pinned:
            self._log.append(pb.Event(agent_pinned=pinned))
            self._on_pinned()

    def _toolbox(self) -> Toolbox | None:
        try:
            return self._catalog().toolbox(self._log.session.run.started.agent)
        except CatalogError:
            return None
