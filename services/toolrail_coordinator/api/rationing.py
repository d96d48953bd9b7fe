"""Setting and reading quotas."""

from grpc import StatusCode

from toolrail.v1 import quota_pb2 as api
from toolrail_coordinator.api.access import request_key
from toolrail_coordinator.api.keying import managed_tenant
from toolrail_coordinator.api.measuring import MeasuringService
from toolrail_coordinator.api.refusals import RefusalError, invalid
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.quotas import MOST_TOKENS, PERIODS, Quotas

_MOST_RUNS = 2**31 - 1


class RationingService(MeasuringService):
    def __init__(self, database: Database, quotas: Quotas | None = None) -> None:
        super().__init__(database)
        self._quotas = quotas or Quotas(database)

    async def get_quota(self, tenant: str, request: api.GetQuotaRequest) -> api.GetQuotaResponse:
        tenant = managed_tenant(request.tenant) or tenant
        return api.GetQuotaResponse(quota=await self._quotas.get(tenant))

    async def set_quota(self, tenant: str, request: api.SetQuotaRequest) -> api.SetQuotaResponse:
        tenant = managed_tenant(request.tenant) or tenant
        if request.period not in ("", *PERIODS):
            raise invalid(f"A quota's period is {' or '.join(PERIODS)}.")
        if request.max_runs > _MOST_RUNS or request.max_tokens > MOST_TOKENS:
            raise invalid("The quota is too large to count to. Clear it to have no limit.")
        if not await self._quotas.set(tenant, request, is_operator=request_key.get().is_operator):
            message = (
                "The coordinator's own TOOLRAIL_API_KEY set this quota, so only it may change it."
            )
            raise RefusalError(StatusCode.PERMISSION_DENIED, message)
        return api.SetQuotaResponse(quota=await self._quotas.get(tenant))
