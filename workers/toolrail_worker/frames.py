"""What crosses the sockets between a worker's processes: protobuf messages, after their length."""

import asyncio
import io
import struct
from enum import IntEnum

from google.protobuf.message import Message

_LENGTH_BYTES = 4

FORK = struct.Struct("=BII")
"""Asks the nursery for a runner: its lane, needs and number, with its socket, stdout and stderr."""


class Lane(IntEnum):
    SHARED = 1
    ISOLATED = 2


def frame(message: Message) -> bytes:
    body = message.SerializeToString()
    return len(body).to_bytes(_LENGTH_BYTES) + body


def read_frame(stream: io.BufferedReader) -> bytes | None:
    """The next message, or None if the other end has gone."""
    header = stream.read(_LENGTH_BYTES)
    length = int.from_bytes(header)
    body = stream.read(length)
    return body if len(header) + len(body) == _LENGTH_BYTES + length else None


async def await_frame(stream: asyncio.StreamReader) -> bytes | None:
    try:
        return await stream.readexactly(int.from_bytes(await stream.readexactly(_LENGTH_BYTES)))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
