"""Saying no to a request, and the checks that several methods share."""

import uuid

from grpc import StatusCode

from toolrail.forms import BATCH_AGENT
from toolrail_coordinator.store.database import Row


class RefusalError(Exception):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def invalid(message: str) -> RefusalError:
    return RefusalError(StatusCode.INVALID_ARGUMENT, message)


def no_such_session(session_id: str) -> RefusalError:
    """Another tenant's session gets this too."""
    return RefusalError(
        StatusCode.NOT_FOUND,
        f"No session has the id {session_id[:100]!r}. `toolrail sessions list` shows the ids.",
    )


def reused_request_id() -> RefusalError:
    message = "This request id was used for something else. Use a new one for each."
    return RefusalError(StatusCode.ALREADY_EXISTS, message)


def checked_session_id(text: str) -> str:
    try:
        return str(uuid.UUID(text))
    except ValueError:
        raise no_such_session(text) from None


def check_not_frozen(row: Row) -> None:
    """Going on with it could repeat what the original has done since."""
    if row.is_frozen:
        message = "The session was imported in the middle of a run, so it stays as it is. Fork it."
        raise RefusalError(StatusCode.FAILED_PRECONDITION, message)


def check_not_doomed(row: Row) -> None:
    if row.is_doomed:
        raise RefusalError(StatusCode.NOT_FOUND, "The session is being deleted. Start a new one.")


def check_user(row: Row, user: str) -> None:
    if user not in ("", row.end_user):
        message = "The session belongs to another user. Start a new one."
        raise RefusalError(StatusCode.PERMISSION_DENIED, message)


def check_has_model(row: Row, instead: str) -> None:
    if row.agent == BATCH_AGENT:
        message = (
            f"The session's calls came in batches from its caller, not from an agent. {instead}"
        )
        raise RefusalError(StatusCode.FAILED_PRECONDITION, message)


def check_labels(**labels: str) -> None:
    """These go in text columns and indexes."""
    for name, label in labels.items():
        if len(label) > 256 or "\0" in label:
            raise invalid(f"`{name}` must be at most 256 characters, none of them NUL.")
