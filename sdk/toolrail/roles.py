"""What a key may do: the one table from each method of the API to the roles that may call it."""

from collections.abc import Collection, Mapping
from enum import StrEnum

USER_METADATA = "toolrail-user"
"""Names the end user that a request is made for, percent-encoded."""


class Role(StrEnum):
    RUN = "run"
    """Starts and steers runs, and follows the sessions whose ids it knows."""
    READ = "read"
    """Finds and reads everything, and changes nothing."""
    APPROVE = "approve"
    """Decides on calls that wait for a person, and reads their sessions."""
    WORKER = "worker"
    """Publishes an app, and carries its attempts' payloads."""
    ADMIN = "admin"
    """May do all of that, and what no other role may."""


_RUN, _READ, _APPROVE, _WORKER, _ADMIN = Role
_BY_ID = (_RUN, _READ, _APPROVE)

# Besides `admin`, which may call all that is here. A method that is not here is refused to all.
_CALLERS: Mapping[str, tuple[Role, ...]] = {
    # These use the model, or run tools.
    "StartRun": (_RUN,),
    "StartTurn": (_RUN,),
    "ExecuteCalls": (_RUN,),
    "CancelRun": (_RUN,),
    "ForkSession": (_RUN,),
    "ReplayWhatIf": (_RUN,),
    "TryCase": (_RUN,),
    # These read one session.
    "GetRun": _BY_ID,
    "WatchSession": _BY_ID,
    "ListEvents": _BY_ID,
    "GetExcerpt": _BY_ID,
    "GetSession": _BY_ID,
    "ReadResults": _BY_ID,
    "DownloadFile": _BY_ID,
    "GetMemory": _BY_ID,
    "GetRequest": (_READ,),
    "ReplaySession": (_READ,),
    "ExportSession": (_READ,),
    # These look across sessions, or at the catalog.
    "ListSessions": (_READ,),
    "ListFailedCalls": (_READ, _APPROVE),
    "WatchApprovals": (_READ, _APPROVE),
    "ListWaitingRuns": (_READ,),
    "GetStats": (_READ,),
    "GetQuota": (_RUN, _READ),
    "GetCatalog": (_RUN, _READ),
    "ListTools": (_RUN, _READ),
    # These record a person's verdict. With `run`, only that on a question.
    "DecideApproval": (_APPROVE, _RUN),
    "ResolveCall": (_APPROVE,),
    "RecordFeedback": (_RUN, _APPROVE),
    # These are for workers.
    "PublishCatalog": (_WORKER,),
    "FetchAttempt": (_WORKER,),
    "StageOutcome": (_WORKER,),
    "FetchFile": (_WORKER,),
    "StoreFile": (_WORKER,),
    # A file can claim any history, approvals among it.
    "ImportSessions": (),
    "CreateKey": (),
    "ListKeys": (),
    "RevokeKey": (),
    "SetQuota": (),
    "GetOwnKey": (*_BY_ID, _WORKER),
    # These cannot be undone.
    "DeleteSession": (),
    "EraseUser": (),
    "PurgeSessions": (),
}


def callers_of(method: str) -> tuple[Role, ...]:
    return (*_CALLERS[method], _ADMIN) if method in _CALLERS else ()


def holds(roles: Collection[str], role: Role) -> bool:
    return role in roles or Role.ADMIN in roles


def may_call(roles: Collection[str], method: str) -> bool:
    return any(role in roles for role in callers_of(method))


def is_the_same_for_every_user(method: str) -> bool:
    """Any other request can be made for a user only if it has a `session_id` or a `user`."""
    return method in ("GetCatalog", "ListTools", "GetOwnKey")
