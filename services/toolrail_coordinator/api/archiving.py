"""The methods that take sessions out as files, and bring them in. They need only Postgres."""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator, Iterator

from grpc import StatusCode

from toolrail.payloads import chunks
from toolrail.requesting import MAX_IMPORT_BYTES, TOO_LARGE_TO_IMPORT
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.api.filing import FilingService
from toolrail_coordinator.api.refusals import RefusalError, check_labels, invalid, reused_request_id
from toolrail_coordinator.core import files
from toolrail_coordinator.core.archives import from_transcript, native, renaming
from toolrail_coordinator.core.archives.documents import (
    ArchiveError,
    Document,
    SessionLog,
    as_line,
    documents,
)
from toolrail_coordinator.core.archives.to_transcript import transcript
from toolrail_coordinator.core.archives.vetting import vet
from toolrail_coordinator.core.id_spaces import is_free_for
from toolrail_coordinator.core.replay import request_of_step
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.store import copies
from toolrail_coordinator.store.copies import Batch, Copy
from toolrail_coordinator.store.database import Database, Row
from toolrail_coordinator.store.ids import new_id, new_session_id
from toolrail_coordinator.store.log import stamp


class ArchivingService(FilingService):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._database = database

    async def get_request(
        self, tenant: str, request: api.GetRequestRequest
    ) -> AsyncIterator[api.GetRequestResponse]:
        row = await self._row(tenant, request.session_id)
        body = await self._reader.go_through(
            tenant, row.id, row.head, lambda events: request_of_step(row.id, events, request.step)
        )
        if body is None:
            message = f"The session's log has no request for step {request.step}."
            raise RefusalError(StatusCode.NOT_FOUND, message)
        for chunk in chunks(body):
            yield api.GetRequestResponse(chunk=chunk)

    async def export_session(
        self, tenant: str, request: api.ExportSessionRequest
    ) -> AsyncIterator[api.ExportSessionResponse]:
        rows = [await self._row(tenant, request.session_id)]
        written: set[str] = set()
        for row in rows:  # it grows, so the children's children are gone through too
            log = await self._log(tenant, row)
            if request.as_transcript:
                data = as_line(await asyncio.to_thread(transcript, log.events))
            else:
                for sha256 in dict.fromkeys(each.sha256 for each in files.in_log(log.events)):
                    if sha256 not in written:  # a child's files may be its parent's too
                        written.add(sha256)
                        parts = [chunk async for chunk in self._chunks(tenant, sha256)]
                        log.contents[sha256] = b"".join(parts)
                data = await asyncio.to_thread(native.write, log)
                for child in filter(None, (each.attempt_sent.child for each in log.events)):
                    found = native.is_id(child) and await self._reader.session(tenant, child)
                    if found and found.parent == row.id and found not in rows:
                        rows.append(found)
            for chunk in chunks(data):
                yield api.ExportSessionResponse(chunk=chunk)

    async def import_sessions(
        self, tenant: str, parts: AsyncIterator[api.ImportSessionsRequest]
    ) -> api.ImportSessionsResponse:
        first, data = await _gather(parts)
        check_labels(agent=first.agent, request_id=first.request_id)
        request_id, digest = first.request_id or new_id(), hashlib.sha256(data).digest()[:16]
        earlier = await self._reader.earlier_start(tenant, request_id)
        if earlier and earlier.digest != digest:
            raise reused_request_id()
        try:
            first_id = earlier.session_id if earlier else new_session_id(tenant)
            found, contents, has_ids = await asyncio.to_thread(
                _read, data, first.agent or "imported", first_id
            )
        except ArchiveError as error:
            raise invalid(f"{error} Nothing was imported.") from error

        if has_ids:
            found = await self._renamed(tenant, found)
        new = [] if earlier else [each for each in found if not await self._has(tenant, each)]
        for sha256 in {file.sha256 for each in new for file in each.session.files.values()}:
            await self._files.put(tenant, sha256, contents[sha256])
        if new and not await copies.insert(self._database, Batch(tenant, new, request_id, digest)):
            message = "The id of a session in the file is taken by another. Nothing was imported."
            raise RefusalError(StatusCode.ALREADY_EXISTS, message)
        return api.ImportSessionsResponse(session_ids=[each.session.id for each in found])

    async def _renamed(self, tenant: str, found: list[Copy]) -> list[Copy]:
        """A tenant keeps the ids that it has, and those that no other can have."""
        events = [event for each in found for event in each.events]
        old = {each.session.id for each in found} | await asyncio.to_thread(renaming.ids_in, events)
        kept = {each for each in old if is_free_for(tenant, each)}
        kept |= await self._reader.existing(tenant, old - kept)
        if kept == old:
            return found
        ids = {each: each if each in kept else renaming.id_within(tenant, each) for each in old}

        def rename() -> list[Copy]:
            renaming.rename(events, ids)
            return [Copy(fold(ids[each.session.id], each.events), each.events) for each in found]

        return await asyncio.to_thread(rename)

    async def _has(self, tenant: str, copy: Copy) -> bool:
        """Whether the session is here already, as it is in the file or having gone on since."""
        if not (row := await self._reader.session(tenant, copy.session.id)):
            return False
        if (await self._log(tenant, row)).events[: len(copy.events)] != copy.events:
            message = (
                f"An earlier or different copy of session {row.id} is here. Nothing was imported."
            )
            raise RefusalError(StatusCode.ALREADY_EXISTS, message)
        return True

    async def _log(self, tenant: str, row: Row) -> SessionLog:
        return SessionLog(row.id, await self._reader.go_through(tenant, row.id, row.head, list))


async def _gather(
    parts: AsyncIterator[api.ImportSessionsRequest],
) -> tuple[api.ImportSessionsRequest, bytes]:
    first, data = None, bytearray()
    async for part in parts:
        first = first or part
        data += part.chunk
        if len(data) > MAX_IMPORT_BYTES:
            raise invalid(TOO_LARGE_TO_IMPORT)
    return first or api.ImportSessionsRequest(), bytes(data)


def _read(data: bytes, agent: str, first_id: str) -> tuple[list[Copy], dict[str, bytes], bool]:
    """Gives the sessions, the bytes of their files, and whether their ids came with them."""
    if not (found := list(documents(data))):
        raise ArchiveError("The file is empty.")
    is_ours = native.is_header(found[0].value)
    logs = native.read(found) if is_ours else _from_transcripts(found, agent, first_id)
    longest: dict[str, SessionLog] = {}  # joined exports hold a child again after its parent
    contents: dict[str, bytes] = {}
    for log in logs:
        contents |= log.contents
        shorter, longest[log.id] = sorted(
            [longest.get(log.id, log), log], key=lambda e: len(e.events)
        )
        if longest[log.id].events[: len(shorter.events)] != shorter.events:
            raise ArchiveError(f"The file has two different sessions with the id {log.id}.")
    return [Copy(vet(log, contents), log.events) for log in longest.values()], contents, is_ours


def _from_transcripts(found: list[Document], agent: str, first_id: str) -> Iterator[SessionLog]:
    """The ids follow from the first, which is all that is kept of a request."""
    now = stamp(Event()).time
    for place, each in enumerate(from_transcript.transcripts(found)):
        session_id = str(uuid.UUID(int=uuid.UUID(first_id).int + place))
        yield SessionLog(session_id, from_transcript.events_of(each, agent, now, new_id))
