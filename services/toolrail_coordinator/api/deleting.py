"""The methods that delete sessions. They need only Postgres, but for a session under way."""

from datetime import UTC

from grpc import StatusCode

from toolrail.v1 import retention_pb2 as api
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.api.archiving import ArchivingService
from toolrail_coordinator.api.refusals import (
    RefusalError,
    check_labels,
    checked_session_id,
    invalid,
    no_such_session,
)
from toolrail_coordinator.retention import Retention
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.deletions import Deletions


class DeletingService(ArchivingService):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._deletions = Deletions(database)
        self._retention = Retention(database, self._post)

    async def delete_session(
        self, tenant: str, request: api.DeleteSessionRequest
    ) -> api.DeleteSessionResponse:
        session_id = checked_session_id(request.session_id)
        if not (row := await self._reader.session(tenant, session_id)):
            if not await self._deletions.was_deleted(tenant, session_id):
                raise no_such_session(request.session_id)
            return api.DeleteSessionResponse(deleted=api.Deleted())
        if row.parent and await self._reader.session(tenant, row.parent):
            raise RefusalError(
                StatusCode.FAILED_PRECONDITION,
                "The session is a sub-agent's, and its parent's log holds its task and its answer. "
                f"Delete the parent, {row.parent}.",
            )
        deleted = await self._retention.delete(tenant, [row], dry_run=request.dry_run)
        return api.DeleteSessionResponse(deleted=deleted)

    async def erase_user(self, tenant: str, request: api.EraseUserRequest) -> api.EraseUserResponse:
        check_labels(user=request.user)
        if not request.user:
            raise invalid("`user` is empty. Say whose sessions to delete.")
        roots = await self._deletions.of_user(tenant, request.user)
        deleted = await self._retention.delete(tenant, roots, dry_run=request.dry_run)
        return api.EraseUserResponse(deleted=deleted)

    async def purge_sessions(
        self, tenant: str, request: api.PurgeSessionsRequest
    ) -> api.PurgeSessionsResponse:
        if not request.HasField("before_time"):
            raise invalid("`before_time` is not set. Say how old a session must be to be deleted.")
        try:
            before = request.before_time.ToDatetime(UTC)
        except ValueError:
            raise invalid("`before_time` is not a time between the years 1 and 9999.") from None
        deleted = await self._retention.purge(tenant, before, dry_run=request.dry_run)
        return api.PurgeSessionsResponse(deleted=deleted)

    async def _post(self, tenant: str, session_id: str, command: Event) -> None:
        """A running coordinator hands it to the session's owner."""
        raise RefusalError(
            StatusCode.FAILED_PRECONDITION,
            f"Session {session_id} has a run under way, which only a coordinator can cancel. "
            "It will be deleted once you start one with `toolrail dev`.",
        )
