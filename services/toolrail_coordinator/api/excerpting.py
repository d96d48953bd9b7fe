"""Showing part of a log without folding the rest. It needs only Postgres."""

from google.protobuf.message import Message

from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.api.reading import ReadingService, summary_of
from toolrail_coordinator.core.state import DamagedLogError

_EVENTS = 300
_RESULT_CHARACTERS = 500
_TEXT_CHARACTERS = 20_000
_READ_BYTES = 2**24


class ExcerptingService(ReadingService):
    async def get_excerpt(
        self, tenant: str, request: api.GetExcerptRequest
    ) -> api.GetExcerptResponse:
        row = await self._row(tenant, request.session_id)
        through = min(request.through or row.head, row.head)
        bounds = await self._reader.excerpt(tenant, row.id, through - _EVENTS, through)
        response = api.GetExcerptResponse(
            session=summary_of(row), steps_before=bounds.steps, is_frozen=row.is_frozen
        )
        if 0 < (bounds.run_start or 0) < bounds.first:
            response.run_start.CopyFrom(_brief(await self._event(tenant, row, bounds.run_start)))
        after, last = bounds.first - 1, min(bounds.last or row.head, row.head)
        while after < last:
            events = await self._reader.events(tenant, row.id, after, _READ_BYTES, last - after)
            if not events:
                raise DamagedLogError(f"Event {after + 1} is missing.")
            response.events.extend(map(_brief, events))
            after = events[-1].number
        return response


def _brief(event: Event) -> Event:
    event.original = ""
    if (kind := event.WhichOneof("kind")) in ("agent_pinned", "tools_added"):
        getattr(event, kind).Clear()
    if event.ByteSize() > _RESULT_CHARACTERS:
        _cut(event)
    return event


def _cut(message: Message) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str):
            most = _RESULT_CHARACTERS if field.name in ("result", "detail") else _TEXT_CHARACTERS
            if len(value) > most:
                setattr(message, field.name, f"{value[:most]}…")
        elif field.name == "memory":
            message.ClearField(field.name)
        elif field.message_type:
            for each in value if field.is_repeated else [value]:
                if isinstance(each, Message):
                    _cut(each)
