"""The ids of sessions and runs."""

import os
import time
import uuid

from toolrail_coordinator.core.id_spaces import in_space_of


def new_id() -> str:
    """A UUID of version 7. Ids grow with time, which keeps indexes compact and gives the order."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 10**6)
    high = milliseconds << 16 | 0x7000 | nanoseconds * 4096 // 10**6
    return str(uuid.UUID(int=high << 64 | 2 << 62 | int.from_bytes(os.urandom(8)) >> 2))


def new_session_id(tenant: str) -> str:
    return in_space_of(tenant, new_id())


def first_id_at(seconds: float) -> str:
    return str(uuid.UUID(int=int(seconds * 1000) << 80))
