"""Keys, quotas, imports and deletion."""

from collections.abc import AsyncGenerator
from datetime import datetime, timedelta
from typing import cast

from toolrail.errors import RequestError
from toolrail.methods.connected import Connected
from toolrail.requesting import check_text, import_requests
from toolrail.retention import purge_request
from toolrail.v1 import key_pb2 as keys
from toolrail.v1 import quota_pb2 as quotas
from toolrail.v1.retention_pb2 import Deleted, DeleteSessionRequest, EraseUserRequest


class Administering(Connected):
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
