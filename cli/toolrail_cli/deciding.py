"""Putting a pending call before the person at the terminal."""

import asyncio
import getpass
import os
import sys
import termios

from toolrail.client import AsyncClient
from toolrail.errors import RequestError
from toolrail.telling import exact
from toolrail.views import Call
from toolrail_cli.terminal import err, inert


def describe(call: Call) -> str:
    """The arguments are whole, since an approval covers exactly them."""
    expires = f" (expires {call.expires:%Y-%m-%d %H:%M:%S} UTC)" if call.expires else ""
    what = "asks" if call.is_question else f"{call.name} {call.proto.call.arguments}"
    for each in call.proto.call.references:
        what += f"\n{each.parameter} = {each.value or f'the value of {each.source}'}"
    return exact(f"{call.number} {what}: {call.message}{expires}").replace("\n", "\n    ")


async def decide(client: AsyncClient, call: Call) -> None:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead was not said of this call
    err.print(f"\nCall {describe(call)}", style="bold")
    err.print("Your answer: " if call.is_question else "Approve? [y, or why not] ", end="")
    said, by = (await _read_line()).strip(), getpass.getuser()
    try:
        if call.is_question and said:
            await client.answer(call, said, by=by)
        elif said.lower() in ("y", "yes"):
            await client.approve(call, by=by)
        else:
            await client.deny(call, by=by, reason="" if said.lower() in ("n", "no") else said)
    except RequestError as error:  # it may have expired meanwhile
        err.print(inert(error.message))


async def _read_line() -> str:
    """A thread blocked in `input` could not be stopped by Ctrl-C."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 2**16).decode(errors="replace")
