"""The asyncio client of the coordinator."""

import copy
from collections.abc import Sequence
from typing import Self

from toolrail.connection import Channels, Connection
from toolrail.methods.administering import Administering
from toolrail.methods.deciding import Deciding
from toolrail.methods.judging import Judging
from toolrail.methods.reading import Reading
from toolrail.methods.running import Running
from toolrail.tls import Tls


class AsyncClient(Running, Deciding, Reading, Judging, Administering):
    """Starts, follows and reads runs. A refusal raises `RequestError`.

    Args:
        address: A coordinator's `host:port`, or several. The default is TOOLRAIL_ADDRESS, then
            127.0.0.1:50051.
        api_key: The default is TOOLRAIL_API_KEY.
        patience: Seconds to keep trying while no coordinator answers.
        tls: The default is from TOOLRAIL_TLS_*, and then TLS only for a `tls://host:port`.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        api_key: str | None = None,
        patience: float = 60,
        tls: Tls | None = None,
    ) -> None:
        self._connection = Connection(Channels(address, tls), api_key, patience)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    def for_user(self, user: str) -> Self:
        """A client whose every request is made for this end user. It needs no closing.

        The sessions that it starts are theirs, and anyone else's looks as if it did not exist.
        """
        narrowed = copy.copy(self)
        narrowed._connection = self._connection.for_user(user)
        return narrowed
