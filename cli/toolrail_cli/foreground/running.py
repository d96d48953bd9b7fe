"""Running the call, and saying what became of it."""

import atexit
import gc
import mimetypes
import re
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import typer

from toolrail.errors import SetupError
from toolrail.files import File
from toolrail.testing.one_call import LocalCall, OneCall
from toolrail.tools import Tool
from toolrail.v1.catalog_pb2 import EFFECT_READ
from toolrail.v1.event_pb2 import CallProgress
from toolrail.v1.transport_pb2 import Attempt
from toolrail_cli import documents
from toolrail_cli.foreground.given import Given
from toolrail_cli.progress_lines import describe
from toolrail_cli.terminal import brief, err, inert, print_json
from toolrail_worker.runner.app import load_app

_OURS = re.compile(r"(asyncio|toolrail(_cli|_coordinator|_worker)?)\.")


def find_tool(app: str, name: str) -> Tool[..., Any]:
    atexit.unregister(gc.freeze)  # only the last collections flush a file that the app leaves open
    with redirect_stdout(sys.stderr):
        tools = load_app(app).tools
    if name not in tools:
        raise SetupError(f"{app} has no tool {name!r}. It has: {', '.join(list(tools)[:50])}.")
    return tools[name]


def run(tool: Tool[..., Any], given: Given, *, yes: bool, debugs: bool) -> LocalCall:
    """What the tool prints goes to stderr, so that stdout holds only its result."""

    def agrees(question: str) -> bool:
        return yes or (sys.stdin.isatty() and typer.confirm(inert(question), err=True))

    def prepare(attempt: Attempt) -> None:
        if given.logged and attempt.call > bool(given.files):  # the same idempotency key
            attempt.session_id, attempt.call = given.logged.session_id, given.logged.call

    is_repeated_write = given.is_from_a_log and tool.spec.effect != EFFECT_READ
    if is_repeated_write and not agrees(
        f"Really write again: {tool.name}({brief(given.arguments)})?"
    ):
        raise SetupError(f"{tool.name} is a write, so it did not run again. Give --yes to run it.")
    one = OneCall(tool, given.files, user=given.user, context=given.context, memory=given.memory)
    one.watch(_print_progress, prepare)
    with redirect_stdout(sys.stderr):
        try:
            return one.make(given.arguments, lambda why: agrees(f"{why} Approve?"))
        except Exception as error:
            err.print(inert("".join(_traceback_of(error))), end="")
            if debugs:
                import pdb

                pdb.post_mortem(error.__traceback__)
            raise typer.Exit(1) from None


def report(call: LocalCall, save: Path | None, *, json: bool) -> None:
    if save:
        _save(call.contents, save)
    if json:
        print_json(documents.call(call) | {"memory": call.memory})
    elif call.result is not None:
        print(inert(call.result))
    elif call.error:
        err.print(inert(f"{call.error}: {call.message}"), style="red")
    else:
        err.print(inert(f"It did not run. {call.message} Give --yes to approve it."), style="red")


def _save(files: list[File], folder: Path) -> None:
    for file in files:
        path = folder / f"{file.id}{mimetypes.guess_extension(file.media_type) or ''}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
        except OSError as error:
            raise SetupError(f"Cannot write to {path}: {error.strerror}.") from error
        err.print(f"Saved {path}.", style="dim")


def _print_progress(progress: CallProgress) -> None:
    err.print(f"… {describe(progress)}", style="dim")


def _traceback_of(error: Exception) -> list[str]:
    """From the first frame of the user's own."""
    start = error.__traceback__
    while start and start.tb_next and _OURS.match(start.tb_frame.f_globals.get("__name__", "")):
        start = start.tb_next
    return traceback.format_exception(type(error), error, start)
