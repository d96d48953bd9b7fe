"""Following sessions that other coordinators own, for the clients that wait on them here.

One query finds which of them have changed. The text of a reply in progress and the progress of
calls are in no table, so they are fetched from the owner.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import NoReturn

from sqlalchemy import text

from toolrail.mailbox import Mailbox
from toolrail.v1.event_pb2 import TextDelta
from toolrail.v1.transport_pb2 import Report
from toolrail_coordinator.owner import Owner
from toolrail_coordinator.signals import Draft, Signals
from toolrail_coordinator.store.database import Database, StoreError

POLL_SECONDS = 0.05

_ROWS = text("""
    SELECT CAST(id AS text), owner, head, inbox_read, status
    FROM unnest(CAST(:ids AS uuid[])) AS watched (id) LEFT JOIN sessions USING (id)""")


class Relay:
    def __init__(
        self, coordinator: str, database: Database, mailbox: Mailbox, signals: Signals, owner: Owner
    ) -> None:
        self._me = coordinator
        self._database = database
        self._mailbox = mailbox
        self._signals = signals
        self._owner = owner

    async def run(self) -> NoReturn:
        while True:
            await self._signals.has_audience.wait()
            foreign = [each for each in self._signals.audiences if not self._owner.driver(each)]
            if foreign:
                with suppress(StoreError):
                    await self._poll(foreign)
            await asyncio.sleep(POLL_SECONDS * (1 + len(foreign) / 500))

    def receive(self, report: Report) -> None:
        answer = Report(sender=self._me)
        for peek in report.peeks:
            if not (driver := self._owner.driver(peek.session_id)):
                continue
            if calls := driver.progress():
                answer.standings.add(
                    session_id=peek.session_id, head=driver.log.committed, calls=calls
                )
            if draft := driver.steps.draft:
                delta = draft.delta(peek.delta.offset if peek.delta.request == draft.request else 0)
                # An uncommitted request's number could be given to another after a takeover.
                if delta.text and draft.request <= driver.log.committed:
                    answer.drafts.add(session_id=peek.session_id, delta=delta)
        if answer.drafts or answer.standings:
            self._mailbox.send(report.sender, answer.SerializeToString())
        for each in report.drafts:
            self._extend(each.session_id, each.delta)
        for standing in report.standings:
            audience = self._signals.audiences.get(standing.session_id)
            if audience and audience.standing != standing:
                audience.standing = standing
                self._signals.notify(standing.session_id, draft_only=True)

    async def _poll(self, session_ids: list[str]) -> None:
        peeks: defaultdict[str, Report] = defaultdict(lambda: Report(sender=self._me))
        for session_id, owner, *rest in await self._database.execute(_ROWS, ids=session_ids):
            if not (audience := self._signals.audiences.get(session_id)):
                continue
            if audience.seen != rest:
                audience.seen = rest
                self._signals.notify(session_id)
            if owner and audience.watchers:
                known = audience.relayed or Draft(0, [])
                offset = sum(map(len, known.pieces))
                peeks[owner].peeks.add(
                    session_id=session_id, delta=TextDelta(request=known.request, offset=offset)
                )
        for owner, report in peeks.items():
            self._mailbox.send(owner, report.SerializeToString())

    def _extend(self, session_id: str, delta: TextDelta) -> None:
        if not (audience := self._signals.audiences.get(session_id)):
            return
        if not audience.relayed or audience.relayed.request < delta.request:
            audience.relayed = Draft(delta.request, [])
        draft = audience.relayed
        overlap = sum(map(len, draft.pieces)) - delta.offset
        if draft.request == delta.request and overlap >= 0:
            draft.pieces.append(delta.text[overlap:])
            self._signals.notify(session_id, draft_only=True)
