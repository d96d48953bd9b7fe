"""The blocking client: `AsyncClient`, run on an event loop in a thread of its own."""

import asyncio
import copy
import functools
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from typing import Concatenate, ParamSpec, Self, TypeVar

from toolrail.client import AsyncClient
from toolrail.tls import Tls
from toolrail.v1.event_pb2 import Event

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._await(method(self._client, *args, **kwargs))

    functools.update_wrapper(call, method, assigned=("__name__", "__doc__"))
    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._client, *args, **kwargs)
        while (item := self._await(anext(items, None))) is not None:
            yield item

    functools.update_wrapper(call, method, assigned=("__name__", "__doc__"))
    return call


class Client:
    """`AsyncClient` for code that is not async. It may be shared between threads."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        api_key: str | None = None,
        patience: float = 60,
        tls: Tls | None = None,
    ) -> None:
        self._client = AsyncClient(address, api_key=api_key, patience=patience, tls=tls)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._is_borrowed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._is_borrowed or self._loop.is_closed():
            return
        self._await(self._client.close())
        self._await(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def for_user(self, user: str) -> Self:
        """A client whose every request is made for this end user. It needs no closing."""
        narrowed = copy.copy(self)
        narrowed._client, narrowed._is_borrowed = self._client.for_user(user), True
        return narrowed

    run = _blocking(AsyncClient.run)
    start = _blocking(AsyncClient.start)
    list_tools = _blocking(AsyncClient.list_tools)
    execute = _blocking(AsyncClient.execute)
    finish = _blocking(AsyncClient.finish)
    wait = _blocking(AsyncClient.wait)
    get_run = _blocking(AsyncClient.get_run)
    get_call = _blocking(AsyncClient.get_call)
    download = _blocking(AsyncClient.download)
    cancel = _blocking(AsyncClient.cancel)
    approve = _blocking(AsyncClient.approve)
    deny = _blocking(AsyncClient.deny)
    answer = _blocking(AsyncClient.answer)
    resolve = _blocking(AsyncClient.resolve)
    record_feedback = _blocking(AsyncClient.record_feedback)
    get_stats = _blocking(AsyncClient.get_stats)
    get_session = _blocking(AsyncClient.get_session)
    get_memory = _blocking(AsyncClient.get_memory)
    get_catalog = _blocking(AsyncClient.get_catalog)
    events = _blocking(AsyncClient.events)
    replay = _blocking(AsyncClient.replay)
    get_request = _blocking(AsyncClient.get_request)
    what_if = _blocking(AsyncClient.what_if)
    try_case = _blocking(AsyncClient.try_case)
    fork = _blocking(AsyncClient.fork)
    export_session = _blocking(AsyncClient.export_session)
    import_sessions = _blocking(AsyncClient.import_sessions)
    create_key = _blocking(AsyncClient.create_key)
    revoke_key = _blocking(AsyncClient.revoke_key)
    get_quota = _blocking(AsyncClient.get_quota)
    set_quota = _blocking(AsyncClient.set_quota)
    get_own_key = _blocking(AsyncClient.get_own_key)
    list_keys = _iterating(AsyncClient.list_keys)
    delete_session = _blocking(AsyncClient.delete_session)
    erase_user = _blocking(AsyncClient.erase_user)
    purge_sessions = _blocking(AsyncClient.purge_sessions)
    _watch = _iterating(AsyncClient._watch)
    list_pending = _iterating(AsyncClient.list_pending)
    watch_pending = _iterating(AsyncClient.watch_pending)
    list_sessions = _iterating(AsyncClient.list_sessions)
    list_waiting_runs = _iterating(AsyncClient.list_waiting_runs)
    list_failed_calls = _iterating(AsyncClient.list_failed_calls)

    def watch(self, session_id: str, *, after: int = 0, follow: bool = False) -> Iterator[Event]:
        for page in self._watch(session_id, after, follow):  # each costs a turn of the other thread
            yield from page

    watch.__doc__ = AsyncClient.watch.__doc__

    def _await(self, awaitable: Awaitable[T]) -> T:
        async def result() -> T:
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(result(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, so that the request does not go on unseen
