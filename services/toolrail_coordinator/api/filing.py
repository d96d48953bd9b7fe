"""The methods that carry the bytes of files. They need only Postgres."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from grpc import StatusCode

from toolrail.files import MAX_FILE_BYTES
from toolrail.v1 import file_pb2 as api
from toolrail_coordinator.api.cataloguing import CataloguingService
from toolrail_coordinator.api.refusals import (
    RefusalError,
    check_labels,
    checked_session_id,
    invalid,
)
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.files import Files, NotStoredError


class FilingService(CataloguingService):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._files = Files(database)

    async def download_file(
        self, tenant: str, request: api.DownloadFileRequest
    ) -> AsyncIterator[api.DownloadFileResponse]:
        async with self._loaded(tenant, request.session_id) as session:
            file = session.files.get(request.file_id)
        if not file:
            message = (
                f"The session has no file {request.file_id[:100]!r}. "
                "`toolrail files list` shows its files."
            )
            raise RefusalError(StatusCode.NOT_FOUND, message)
        async for chunk in self._chunks(tenant, file.sha256):
            yield api.DownloadFileResponse(chunk=chunk, file=file)

    async def fetch_file(
        self, tenant: str, request: api.FetchFileRequest
    ) -> AsyncIterator[api.FetchFileResponse]:
        check_labels(sha256=request.sha256)
        async for chunk in self._chunks(tenant, request.sha256):
            yield api.FetchFileResponse(chunk=chunk)

    async def store_file(
        self, tenant: str, parts: AsyncIterator[api.StoreFileRequest]
    ) -> api.StoreFileResponse:
        sha256, session_id, chunks, size = "", "", [], 0
        async for part in parts:
            sha256, session_id, size = part.sha256, part.session_id, size + len(part.chunk)
            if size > MAX_FILE_BYTES:
                raise invalid(f"The file is larger than {MAX_FILE_BYTES // 2**20} MiB.")
            chunks.append(part.chunk)
        data = b"".join(chunks)
        if (await asyncio.to_thread(hashlib.sha256, data)).hexdigest() != sha256:
            raise invalid("`sha256` is not that of the bytes. Send the whole file again.")
        await self._files.put(
            tenant, sha256, data, checked_session_id(session_id) if session_id else None
        )
        return api.StoreFileResponse()

    async def _chunks(self, tenant: str, sha256: str) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._files.read(tenant, sha256):
                yield chunk
        except NotStoredError:
            message = f"The bytes of a file ({sha256}) are not in the database. Restore them."
            raise RefusalError(StatusCode.NOT_FOUND, message) from None
