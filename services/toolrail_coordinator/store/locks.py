"""Locks across the fleet, first come first served: resource keys and concurrency limits."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from sqlalchemy import text

from toolrail_coordinator.store.database import Database, StoreError, columns

POLL_SECONDS = 0.02
"""How soon a lock that another coordinator released is noticed."""

_QUEUED_PER_KEY = 4
"""Waiters beyond a key's capacity and this many more wait here, which keeps the table small."""

_TAKE = text("""
    SELECT take_locks(:me, :released, :tenants, :keys, :tokens, :capacities, :spans)""")
_INHERIT = text("SELECT inherit_locks(:me, :token, :earlier, :seconds)")


@dataclass(slots=True)
class _Wish:
    tenant: str
    capacities: Mapping[bytes, int]
    seconds: float
    renewing: bool
    heir_to: Sequence[bytes]
    taken: asyncio.Future[float]
    has_ticket: bool = False
    """Others may queue behind its rows, so it is asked for until it is taken."""


class Locks:
    """One task does all the asking, in order, so a release never overtakes its own request."""

    def __init__(self, database: Database, coordinator: str) -> None:
        self._database = database
        self._me = coordinator
        self._wishes: dict[bytes, _Wish] = {}
        self._released: list[bytes] = []
        self._due = asyncio.Event()

    async def take(
        self,
        tenant: str,
        token: bytes,
        keys: Mapping[str, int],
        seconds: float,
        renewing: bool,
        heir_to: Sequence[bytes] = (),
    ) -> float:
        """Hold one place on each key, for `seconds` from the monotonic time returned, or longer.

        It shares, with no wait, whatever the attempts in `heir_to` still hold.
        """
        capacities = {
            hashlib.sha256(f"{tenant} {key}".encode()).digest(): places
            for key, places in keys.items()
        }
        taken = asyncio.get_running_loop().create_future()
        wish = self._wishes[token] = _Wish(
            tenant, capacities, seconds, renewing or bool(heir_to), heir_to, taken
        )
        self._due.set()
        try:
            return await wish.taken
        finally:
            if self._wishes.get(token) is wish:
                del self._wishes[token]
                self._due.set()

    def release(self, token: bytes) -> None:
        self._released.append(token)
        self._due.set()

    async def run(self) -> NoReturn:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS if self._wishes else None):
                    await self._due.wait()
            self._due.clear()
            released, self._released = self._released, []
            wishes, asked_at = self._front(), time.monotonic()
            try:
                taken = await self._ask(released, wishes)
            except StoreError:
                self._released += released
                self._due.set()
                await asyncio.sleep(0.2)
                continue
            for token in taken:
                if not wishes[token].taken.done():
                    wishes[token].taken.set_result(asked_at)
                    del self._wishes[token]

    def _front(self) -> dict[bytes, _Wish]:
        front = {}
        queued: Counter[bytes] = Counter()
        for token, wish in self._wishes.items():
            wish.has_ticket |= wish.renewing or all(
                queued[key] < places + _QUEUED_PER_KEY for key, places in wish.capacities.items()
            )
            if wish.has_ticket:
                front[token] = wish
                queued.update(wish.capacities.keys())
        return front

    async def _ask(self, released: list[bytes], wishes: Mapping[bytes, _Wish]) -> set[bytes]:
        for token, wish in wishes.items():
            if wish.heir_to:
                await self._database.execute(
                    _INHERIT, me=self._me, token=token, earlier=wish.heir_to, seconds=wish.seconds
                )
                wish.heir_to = ()
        tickets: list[tuple[Any, ...]] = [
            (wish.tenant, key, token, places, wish.seconds)
            for token, wish in wishes.items()
            for key, places in wish.capacities.items()
        ]
        arrays = columns(("tenants", "keys", "tokens", "capacities", "spans"), tickets)
        rows = await self._database.execute(_TAKE, me=self._me, released=released, **arrays)
        return {token for (token,) in rows}
