"""Making, listing and revoking keys. They need only Postgres."""

import re

from grpc import StatusCode

from toolrail.roles import Role
from toolrail.transport import RESERVED_TENANTS
from toolrail.v1 import key_pb2 as api
from toolrail_coordinator.api.access import request_key
from toolrail_coordinator.api.refusals import RefusalError, check_labels, invalid
from toolrail_coordinator.settings import GIVEN_KEYS
from toolrail_coordinator.store.keys import Keyring

PAGE_KEYS = 1000

# With no dot or space, so that it cannot run into what follows it in a queue's or a lock's name.
_TENANT = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")


class KeyService:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    async def get_own_key(self, tenant: str, _: api.GetOwnKeyRequest) -> api.GetOwnKeyResponse:
        return api.GetOwnKeyResponse(key=request_key.get())

    async def create_key(self, tenant: str, request: api.CreateKeyRequest) -> api.CreateKeyResponse:
        check_labels(name=request.name)
        roles = [role.value for role in Role if role in request.roles]
        if not roles or set(request.roles) - set(roles):
            raise invalid(f"A key needs one or more roles, from: {', '.join(Role)}.")
        key, secret = await self._keyring.create(
            managed_tenant(request.tenant) or tenant, roles, request.name, request_key.get().id
        )
        return api.CreateKeyResponse(key=key, secret=secret)

    async def list_keys(self, tenant: str, request: api.ListKeysRequest) -> api.ListKeysResponse:
        check_labels(page_token=request.page_token)
        keys = await self._keyring.page(
            managed_tenant(request.tenant), request.page_token, PAGE_KEYS
        )
        more = keys[-1].id if len(keys) == PAGE_KEYS else ""
        return api.ListKeysResponse(keys=keys, next_page_token=more)

    async def revoke_key(self, tenant: str, request: api.RevokeKeyRequest) -> api.RevokeKeyResponse:
        check_labels(id=request.id)
        if key := await self._keyring.revoke(managed_tenant(""), request.id):
            return api.RevokeKeyResponse(key=key)
        if request.id in GIVEN_KEYS:
            message = f"That key is a setting. Change {request.id}, and restart the coordinators."
            raise RefusalError(StatusCode.FAILED_PRECONDITION, message)
        # What was given is not repeated: it may be a secret, pasted by mistake.
        message = "No key has that id. `toolrail keys list` shows the ids."
        raise RefusalError(StatusCode.NOT_FOUND, message)


def managed_tenant(asked: str) -> str:
    """The tenant that the request is about. For the operator, empty stands for any."""
    if asked and (not _TENANT.fullmatch(asked) or asked in RESERVED_TENANTS):
        raise invalid(
            "A tenant's name is up to 63 lower-case letters, digits, - and _, starts with a letter "
            f"or a digit, and is not {' or '.join(map(repr, RESERVED_TENANTS))}."
        )
    key = request_key.get()
    if key.is_operator:
        return asked
    if asked not in ("", key.tenant):
        message = "Only the coordinator's own TOOLRAIL_API_KEY manages other tenants."
        raise RefusalError(StatusCode.PERMISSION_DENIED, message)
    return key.tenant
