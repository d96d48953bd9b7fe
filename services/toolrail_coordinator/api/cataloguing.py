"""Showing the catalog. It needs only Postgres."""

import asyncio
import functools
import re
import uuid
from collections import defaultdict

from toolrail.v1 import catalog_view_pb2 as view
from toolrail.v1.catalog_pb2 import App
from toolrail_coordinator.api.excerpting import ExcerptingService
from toolrail_coordinator.api.refusals import checked_session_id, invalid
from toolrail_coordinator.core.catalog import Version
from toolrail_coordinator.lint.rules import lint
from toolrail_coordinator.store.breakers import Breakers
from toolrail_coordinator.store.catalogs import Catalogs
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.waiting import waiting_runs

_CONTRACT = re.compile("[0-9a-f]{16}")
_BREAKER_STATES = (view.BREAKER_STATE_CLOSED, view.BREAKER_STATE_HALF_OPEN, view.BREAKER_STATE_OPEN)

Findings = dict[str, list[view.LintFinding]]
"""By subject, such as "tool refund"."""


class CataloguingService(ExcerptingService):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._waiting_runs = functools.partial(waiting_runs, database)
        self._catalogs, self._breakers = Catalogs(database), Breakers(database)

    async def get_catalog(
        self, tenant: str, request: view.GetCatalogRequest
    ) -> view.GetCatalogResponse:
        await asyncio.gather(self._catalogs.refresh(), self._breakers.refresh())
        catalog = self._catalogs.of(tenant)
        findings: defaultdict[str, Findings] = defaultdict(dict)
        for version in catalog.versions if request.with_findings else ():
            findings[version.id] = await asyncio.to_thread(_lint, version.app.SerializeToString())

        response = view.GetCatalogResponse(versions=map(_version, catalog.versions))
        for tool, version in catalog.tools():
            breaker = _BREAKER_STATES[
                self._breakers.state(tenant, tool.name, tool.breaker_failures)
            ]
            response.tools.add(
                tool=tool,
                app=version.app.name,
                version=version.id,
                workers=sorted(catalog.workers(tool)),
                breaker=breaker if tool.breaker_failures else None,
                findings=findings[version.id].get(f"tool {tool.name}"),
            )
        for agent, version in catalog.agents():
            response.agents.add(
                agent=agent,
                app=version.app.name,
                version=version.id,
                findings=findings[version.id].get(f"agent {agent.name}"),
            )
        return response

    async def list_waiting_runs(
        self, tenant: str, request: view.ListWaitingRunsRequest
    ) -> view.ListWaitingRunsResponse:
        if not all(_CONTRACT.fullmatch(each.contract) for each in request.tools):
            raise invalid("A contract is 16 hexadecimal digits. Take it from the catalog.")
        after = checked_session_id(request.page_token or str(uuid.UUID(int=0)))
        return await self._waiting_runs(tenant, request.tools, after)


def _version(version: Version) -> view.AppVersion:
    workers = [
        view.LiveWorker(id=id, queues=queues, holdups=version.holdups.get(id))
        for id, queues in version.workers.items()
    ]
    return view.AppVersion(
        id=version.id, app=version.app, publish_time=version.published, workers=workers
    )


@functools.lru_cache(maxsize=64)
def _lint(app: bytes) -> Findings:
    findings: Findings = {}
    for each in lint(App.FromString(app)):
        findings.setdefault(each.subject, []).append(
            view.LintFinding(
                rule=each.rule, parameter=each.parameter, problem=each.problem, fix=each.fix
            )
        )
    return findings
