"""Giving imported sessions ids of their tenant's own, in place of any that another may have."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from google.protobuf.message import Message

from toolrail.v1.event_pb2 import Event
from toolrail_coordinator.core.archives.native import is_id
from toolrail_coordinator.core.id_spaces import in_space_of

_FIELDS = ("session_id", "child")


def id_within(tenant: str, session_id: str) -> str:
    """The same for each import. It keeps the id's time, and so its place in lists."""
    digits = hashlib.sha256(f"{tenant} {session_id}".encode()).hexdigest()
    return in_space_of(tenant, f"{session_id[:15]}{digits[:3]}-8{digits[3:6]}-{digits[6:18]}")


def ids_in(events: Iterable[Event]) -> set[str]:
    """Those of the parent, the children, and the sessions that it was forked from."""
    return {getattr(*each) for event in events for each in _mentions(event)}


def rename(events: Iterable[Event], ids: Mapping[str, str]) -> None:
    for event in events:
        for message, name in _mentions(event):
            setattr(message, name, ids[getattr(message, name)])


def _mentions(message: Message) -> Iterator[tuple[Message, str]]:
    for field, value in message.ListFields():
        if field.name in _FIELDS and is_id(value):
            yield message, field.name
        elif field.message_type:
            for each in value if field.is_repeated else [value]:
                if isinstance(each, Message):
                    yield from _mentions(each)
