"""A slow link: `python -m benchmarks.relay DELAY_MS FRONT BACK` passes bytes on late, each way.

The addresses are both ports on loopback, or both Unix sockets. Not every kernel has netem.
"""

import asyncio
import selectors
import sys
import time
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress
from functools import partial

_CHUNK_BYTES = 2**18


async def _carry(source: StreamReader, sink: StreamWriter, delay_s: float) -> None:
    """Reading goes on while earlier bytes are held, so the link is late but not narrow."""
    held = asyncio.Queue[tuple[float, bytes]]()

    async def take() -> None:
        with suppress(ConnectionError):
            while data := await source.read(_CHUNK_BYTES):
                held.put_nowait((time.monotonic() + delay_s, data))
        held.put_nowait((0, b""))

    async def give() -> None:
        with closing(sink):
            while True:
                due, data = await held.get()
                if (early := due - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                if not data or sink.is_closing():
                    return
                sink.write(data)

    await asyncio.gather(take(), give())


async def _relay(delay_s: float, front: str, back: str) -> None:
    if front.isdecimal():
        listen = partial(asyncio.start_server, host="127.0.0.1", port=front)
        connect = partial(asyncio.open_connection, "127.0.0.1", back)
    else:
        listen = partial(asyncio.start_unix_server, path=front)
        connect = partial(asyncio.open_unix_connection, back)

    async def link(requests: StreamReader, client: StreamWriter) -> None:
        with closing(client), suppress(OSError):  # to the client, as if the server had hung up
            replies, server = await connect()
            await asyncio.gather(
                _carry(requests, server, delay_s), _carry(replies, client, delay_s)
            )

    await (await listen(link)).serve_forever()


if __name__ == "__main__":
    delay_ms, front, back = sys.argv[1:]
    # The timeouts of epoll, and uvloop's timers, are whole milliseconds. Those of select are not.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    loop.run_until_complete(_relay(float(delay_ms) / 1000, front, back))
