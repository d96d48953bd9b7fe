"""Telling a client that its request is committed, ahead of a response that will take a while."""

from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message

from toolrail.connection import ACCEPTED_METADATA


class OpenRequest(NamedTuple):
    context: grpc.aio.ServicerContext[Any, Any]
    span: ExitStack


open_request: ContextVar[OpenRequest] = ContextVar("open_request")


async def tell_accepted(response_so_far: Message) -> None:
    """A client that is then cut off goes on from this, and need not send its request again."""
    context, span = open_request.get()
    span.close()  # it is the parent of the run's spans, which would be orphans were we killed
    key = ACCEPTED_METADATA[type(response_so_far)]
    await context.send_initial_metadata([(key, response_so_far.SerializeToString())])
