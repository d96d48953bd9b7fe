"""Who is asking, and whether they may: a request's key, its roles, and the user that it is for."""

import hashlib
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

from grpc import StatusCode

from toolrail.payloads import to_json
from toolrail.roles import (
    USER_METADATA,
    Role,
    callers_of,
    holds,
    is_the_same_for_every_user,
    may_call,
)
from toolrail.v1.key_pb2 import Key
from toolrail_coordinator.api.refusals import RefusalError, check_labels, invalid
from toolrail_coordinator.store.keys import Keyring

request_key: ContextVar[Key] = ContextVar("request_key")
"""The key of the request that is being served."""


async def authorise(keyring: Keyring, metadata: Mapping[str, object], method: str) -> Key:
    scheme, _, secret = str(metadata.get("authorization", "")).partition(" ")
    if scheme.lower() != "bearer":
        message = "The request has no key. Send the metadata `authorization: Bearer KEY`."
        raise RefusalError(StatusCode.UNAUTHENTICATED, message)
    if not (key := await keyring.find(secret.strip())):
        raise RefusalError(
            StatusCode.UNAUTHENTICATED,
            "The API key is wrong, or has been revoked. Set TOOLRAIL_API_KEY to the "
            "coordinator's key, or to one from `toolrail keys create`.",
        )
    if not may_call(key.roles, method):
        raise _lacks_role(key, callers_of(method), method)
    request_key.set(key)
    return key


def require(role: Role, deed: str) -> None:
    """For what only some of a method's callers may do."""
    key = request_key.get()
    if not holds(key.roles, role):
        raise _lacks_role(key, (role, Role.ADMIN), deed)


def speaker(user: str) -> tuple[str, str]:
    """Whose conversation it is. With no user named, each key may be another person's."""
    return ("user", user) if user else ("key", request_key.get().id)


def user_of(metadata: Mapping[str, object]) -> str:
    """Whom the request is made for, if anyone."""
    if USER_METADATA not in metadata:
        return ""
    try:
        user = unquote(str(metadata[USER_METADATA]), errors="strict")
    except UnicodeDecodeError:
        user = ""
    if not user:
        raise invalid(f"`{USER_METADATA}` must be a user's name, in percent-encoded UTF-8.")
    check_labels(user=user)
    return user


def narrow(request: Any, method: str, user: str) -> str:
    """Make the request the user's. Gives the session that it names, which must be theirs."""
    if hasattr(request, "user"):
        if request.user not in ("", user):
            message = "The request is made for one user, and its `user` names another. Omit that."
            raise RefusalError(StatusCode.PERMISSION_DENIED, message)
        request.user = user
    elif not (hasattr(request, "session_id") or is_the_same_for_every_user(method)):
        message = f"{method} reaches beyond one user's sessions. Make the request for no user."
        raise RefusalError(StatusCode.PERMISSION_DENIED, message)
    if given := getattr(request, "request_id", ""):  # so that users' ids cannot collide
        check_labels(request_id=given)
        request.request_id = f"user {hashlib.sha256(to_json([user, given]).encode()).hexdigest()}"
    return getattr(request, "session_id", "")


def _lacks_role(key: Key, roles: tuple[Role, ...], deed: str) -> RefusalError:
    message = (
        f"{deed} needs a key with the role {' or '.join(roles)}, and key {key.id} has only "
        f"{', '.join(key.roles)}. An administrator can make one with `toolrail keys create`."
    )
    if not roles:
        message = f"No role may call {deed}. Add it to the table in toolrail/roles.py."
    return RefusalError(StatusCode.PERMISSION_DENIED, message)
