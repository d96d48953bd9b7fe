"""What every group of methods has."""

from collections.abc import AsyncGenerator
from typing import Any

from toolrail.connection import Connection


class Connected:
    _connection: Connection

    async def _pages(self, method: str, request: Any) -> AsyncGenerator[Any]:
        while True:
            page = await self._connection.call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
