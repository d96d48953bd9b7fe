"""The methods that try an agent on results that are given: what-ifs and cases."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from functools import cached_property

from grpc import StatusCode

from toolrail.v1 import what_if_pb2 as api
from toolrail_coordinator.api.forking import ForkingService
from toolrail_coordinator.api.reading import MESSAGE_BYTES
from toolrail_coordinator.api.refusals import RefusalError, check_has_model, check_labels, invalid
from toolrail_coordinator.api.starting import context_names
from toolrail_coordinator.core.catalog import Catalog, CatalogError
from toolrail_coordinator.core.trials.cases import CaseError, Expectation
from toolrail_coordinator.core.trials.likeness import Likeness
from toolrail_coordinator.core.trials.recording import Recording
from toolrail_coordinator.core.trials.script import Script
from toolrail_coordinator.core.trials.variation import vary
from toolrail_coordinator.core.trials.what_if import WhatIf
from toolrail_coordinator.patience import in_a_thread, patiently
from toolrail_coordinator.trial import Trial


class TryingService(ForkingService):
    async def replay_what_if(
        self, tenant: str, request: api.ReplayWhatIfRequest
    ) -> AsyncIterator[api.ReplayWhatIfResponse]:
        if request.asking not in api.Asking.values():
            raise invalid(f"{request.asking} is not a value of `asking`.")
        row = await self._row(tenant, request.session_id)
        check_has_model(row, "It has no input to run again. Replay it exactly instead.")
        agent = request.variation.agent or row.agent
        catalog = await self._varied(tenant, request.variation, agent)
        likeness = Likeness(catalog.toolbox(agent), ignores_wording=request.ignore_wording)
        events = await self._reader.go_through(tenant, row.id, row.head, list)
        script = await in_a_thread(
            lambda: WhatIf(Recording(row.id, iter(events), row.head), likeness, request)
        )
        trial = await self._try(tenant, catalog, agent, script, request.variation, row.id)
        report = await in_a_thread(script.comparison.report, trial.session, trial.live)
        report.trial.CopyFrom(trial.report)
        for part in _in_parts(report):
            yield part

    async def try_case(self, tenant: str, request: api.TryCaseRequest) -> api.TryCaseResponse:
        check_labels(user=request.case.user)
        agent = request.variation.agent or request.case.agent
        catalog = await self._varied(tenant, request.variation, agent)
        try:
            script = await patiently(Expectation, request.case, catalog.toolbox(agent).tools)
        except CaseError as error:
            raise invalid(str(error)) from error
        trial = await self._try(tenant, catalog, agent, script, request.variation)
        verdict = await patiently(script.verdict, trial.session, trial.live, trial.report.cut_short)
        verdict.trial.CopyFrom(trial.report)
        return verdict

    @cached_property
    def _varying(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def _varied(self, tenant: str, variation: api.Variation, agent: str) -> Catalog:
        check_labels(agent=agent)
        await self._parts.catalogs.refresh()  # a gate must see the deploy that it follows
        published = self._parts.catalogs.of(tenant)
        try:
            async with self._varying:  # so that trials which start together share one
                catalog = await asyncio.to_thread(vary, published, variation, agent)
        except CatalogError as error:
            is_known = published.has_agent(agent) or any(
                each.name == agent for each in variation.app.agents
            )
            code = StatusCode.FAILED_PRECONDITION if is_known else StatusCode.NOT_FOUND
            raise RefusalError(code, str(error)) from error
        self._check_model(catalog.toolbox(agent))
        return catalog

    async def _try(
        self,
        tenant: str,
        catalog: Catalog,
        agent: str,
        script: Script,
        variation: api.Variation,
        source: str = "",
    ) -> Trial:
        names = context_names(variation.context)
        trial = Trial(self._parts, tenant, script, variation, source)
        self._quotas.check_tokens(tenant)
        async with self._place(tenant, trial.session.id):
            await trial.play(catalog, agent, names)
        return trial


def _in_parts(whole: api.ReplayWhatIfResponse) -> Iterator[api.ReplayWhatIfResponse]:
    part, size = api.ReplayWhatIfResponse(), 0
    for name in ("steps", "misfits"):
        for each in getattr(whole, name):
            getattr(part, name).append(each)
            if (size := size + each.ByteSize()) > MESSAGE_BYTES:
                yield part
                part, size = api.ReplayWhatIfResponse(), 0
        whole.ClearField(name)
    part.MergeFrom(whole)
    yield part
