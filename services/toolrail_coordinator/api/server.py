"""Serving the API: keys, statuses, health checking and reflection.

Handlers are made from the service's descriptor, so no method can be left without the key check.
"""

import logging
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractContextManager, ExitStack, aclosing, asynccontextmanager
from typing import Any, NoReturn

import grpc
from google.protobuf import message_factory
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from toolrail.errors import SetupError
from toolrail.lifetime import reserve
from toolrail.telemetry import exports, serving
from toolrail.tls import ServerTls
from toolrail.v1 import coordinator_pb2 as api
from toolrail_coordinator.api.abridging import serialize
from toolrail_coordinator.api.accepting import OpenRequest, open_request
from toolrail_coordinator.api.access import authorise, narrow, user_of
from toolrail_coordinator.api.keying import KeyService
from toolrail_coordinator.api.reading import ReadingService
from toolrail_coordinator.api.refusals import RefusalError
from toolrail_coordinator.api.streams import Streams
from toolrail_coordinator.core.state import DamagedLogError
from toolrail_coordinator.core.versions import NewerFormatError
from toolrail_coordinator.settings import Settings
from toolrail_coordinator.store.database import StoreError
from toolrail_coordinator.store.keys import Keyring, RevokedError
from toolrail_coordinator.store.quotas import QuotaError
from toolrail_coordinator.store.reading import DeletedError

MAX_REQUEST_BYTES = 16 * 2**20
SERVICE = api.DESCRIPTOR.services_by_name["CoordinatorService"]

_STARTS = ("StartRun", "StartTurn", "ExecuteCalls", "ForkSession", "ReplayWhatIf", "TryCase")
"""These begin a trace, if their client names none."""
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # otherwise two servers would silently share a port
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_time_ms", 60_000),
    # By default a burst of a thousand requests is partly cancelled before we see it.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]

Context = grpc.aio.ServicerContext[Any, Any]

logger = logging.getLogger(__name__)


class Server:
    def __init__(self, port: int, checker: Any) -> None:
        self.port = port
        self._checker = checker

    async def stop_being_ready(self) -> None:
        await self._checker.enter_graceful_shutdown()


@asynccontextmanager
async def serve(
    service: ReadingService,
    keyring: Keyring,
    address: str,
    tls: ServerTls | None = None,
    max_streams: int = Settings.max_streams,
) -> AsyncIterator[Server]:
    """Listen on `address` for the length of the block."""
    server = grpc.aio.server(options=_OPTIONS)
    gate = _Gate(service, keyring, Streams(max_streams))
    handlers = {method.name: gate.handler(method) for method in SERVICE.methods}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
    )
    checker = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    await checker.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    names = [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    try:
        if tls:
            port = server.add_secure_port(address, tls.credentials())
        else:
            port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise SetupError(f"Cannot listen on {address}. Choose another with --port.") from error
    await server.start()
    try:
        yield Server(port, checker)
    finally:
        await server.stop(grace=0.2)


def check_port(host: str, port: int) -> None:
    """Find out early, and with the cause, what gRPC would report late and without it."""
    reserve(host, port).close()


class _Gate:
    def __init__(self, service: ReadingService, keyring: Keyring, streams: Streams) -> None:
        self._service, self._keyring, self._streams = service, keyring, streams

    def handler(self, method: Any) -> Any:
        name, keyring = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower(), self._keyring
        answer = getattr(self._service, name, getattr(KeyService(keyring), name, _needs_the_stack))
        path, is_tracing = f"{SERVICE.full_name}/{method.name}", exports("traces")
        held_open, starts_work = self._streams.counter(method), method.name in _STARTS

        def traced(metadata: Mapping[str, object]) -> AbstractContextManager[None]:
            attributes = {"rpc.system.name": "grpc", "rpc.method": path}
            parent = str(metadata.get("traceparent", ""))
            return serving(
                path, parent, attributes, starts_work=starts_work, is_exported=is_tracing
            )

        async def unary(request: Any, context: Context) -> Any:
            try:
                metadata = dict(context.invocation_metadata() or ())
                key = await authorise(keyring, metadata, method.name)
                async with keyring.until_revoked(key):
                    await self._check_user(key.tenant, metadata, method.name, request)
                    with held_open(key.tenant, request), ExitStack() as span:
                        span.enter_context(traced(metadata))
                        open_request.set(OpenRequest(context, span))
                        return await answer(key.tenant, request)
            except Exception as error:
                await _abort(context, error)

        async def stream(request: Any, context: Context) -> None:
            try:
                metadata = dict(context.invocation_metadata() or ())
                key = await authorise(keyring, metadata, method.name)
                async with keyring.until_revoked(key):
                    await self._check_user(key.tenant, metadata, method.name, request)
                    with held_open(key.tenant, request), traced(metadata):
                        async with aclosing(answer(key.tenant, request)) as responses:
                            async for response in responses:
                                await context.write(response)
            except Exception as error:
                if not context.done():
                    await _abort(context, error)

        parse = message_factory.GetMessageClass(method.input_type).FromString
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, parse, serialize)
        if method.client_streaming:
            return grpc.stream_unary_rpc_method_handler(unary, parse, serialize)
        return grpc.unary_unary_rpc_method_handler(unary, parse, serialize)

    async def _check_user(
        self, tenant: str, metadata: Mapping[str, object], method: str, request: Any
    ) -> None:
        """Once is enough, since a session's user never changes."""
        if (user := user_of(metadata)) and (session_id := narrow(request, method, user)):
            await self._service.check_is_for(tenant, session_id, user)


def _needs_the_stack(tenant: str, request: object) -> NoReturn:
    message = "That needs a running coordinator. Start one with `toolrail dev`."
    raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, message)


async def _abort(context: Context, error: Exception) -> None:
    match error:
        case RefusalError():
            code, message = error.code, str(error)
        case QuotaError():
            code, message = grpc.StatusCode.RESOURCE_EXHAUSTED, str(error)
        case RevokedError():
            code = grpc.StatusCode.UNAUTHENTICATED
            message = "The API key has just been revoked. Ask an administrator for another."
        case StoreError():
            code = grpc.StatusCode.UNAVAILABLE
            message = "The coordinator cannot reach Postgres. Check it, and try again."
            logger.debug("A request failed: %s", error)
        case DeletedError():
            code, message = grpc.StatusCode.NOT_FOUND, str(error)
        case NewerFormatError():  # so that a client tries its next coordinator
            code, message = grpc.StatusCode.UNAVAILABLE, str(error)
        case DamagedLogError():
            code, message = grpc.StatusCode.DATA_LOSS, f"The session's log is damaged. {error}"
        case _:
            code = grpc.StatusCode.INTERNAL
            message = "The coordinator failed. Its log has the cause."
            logger.error("A request failed.", exc_info=error)
    # The mark tells clients that the words are ours, not the transport's.
    await context.abort(code, message[:2000], (("toolrail-refusal", "1"),))
